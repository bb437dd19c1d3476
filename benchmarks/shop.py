"""An ordinary pipeline to measure on: three sources, three staging models and five marts.

Each day has 10,000 events and 1,000 orders. An order is revised once or twice, and one customer in 500 changes segment.
"""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import duckdb

START = date(2023, 1, 1)  # early enough for two years of closed partitions
CUSTOMERS = 20_000
STAGING = {
    "stg_events": "SELECT event_id, customer_id, lower(kind) AS kind, occurred_at, seconds FROM events"
    " WHERE kind <> 'BOT'",
    "stg_orders": "SELECT order_id, customer_id, status, (cents / 100)::DECIMAL(12, 2) AS amount, placed_at FROM orders"
    " WHERE status <> 'test'",
    "stg_customers": "SELECT customer_id, lower(email) AS email, coalesce(segment, 'none') AS segment FROM customers",
}


@dataclass(frozen=True)
class Mart:
    """`key` and `same` compare two results, `a` and `b`. `recent` is how many days of orders it needs, if not all."""

    sql: str
    key: str
    same: str
    recent: int | None = None


MARTS = {
    "daily_traffic": Mart(
        "SELECT kind, count(*) AS events, count(DISTINCT customer_id) AS visitors, sum(seconds) AS seconds"
        " FROM stg_events WHERE occurred_at >= $window_start AND occurred_at < $window_end GROUP BY kind",
        "kind",
        "(a.events, a.visitors) = (b.events, b.visitors) AND abs(a.seconds - b.seconds) <= 1e-9 * b.seconds",
    ),
    "daily_revenue": Mart(
        "SELECT segment, count(*) AS orders, sum(amount) AS revenue FROM stg_orders JOIN stg_customers"
        " USING (customer_id) WHERE placed_at::DATE = $partition_date GROUP BY segment",
        "segment",
        "(a.orders, a.revenue) = (b.orders, b.revenue)",
        recent=1,
    ),
    "revenue_28d": Mart(
        "SELECT placed_at::DATE AS day, sum(amount) FILTER (status <> 'returned') AS revenue FROM stg_orders"
        " WHERE placed_at >= $window_end - INTERVAL 28 DAY GROUP BY day",
        "day",
        "a.revenue = b.revenue",
        recent=28,
    ),
    "late_orders": Mart(
        "SELECT order_id, customer_id, amount FROM stg_orders"
        " WHERE status = 'placed' AND placed_at < $as_of - INTERVAL 3 DAY",
        "order_id",
        "(a.customer_id, a.amount) = (b.customer_id, b.amount)",
    ),
    "customer_value": Mart(
        "SELECT customer_id, count(*) AS orders, sum(amount) AS spent, max(placed_at) AS last_order_at"
        " FROM stg_orders WHERE status <> 'returned' GROUP BY customer_id",
        "customer_id",
        "(a.orders, a.spent, epoch_us(a.last_order_at)) = (b.orders, b.spent, epoch_us(b.last_order_at))",
    ),
}
SOURCES = """
[sources.events]
path = "data/events/*.parquet"
kind = "log"
key = ["event_id"]
event_time = "occurred_at"
available = { column = "loaded_at" }
[sources.events.columns]
event_id = "integer"
customer_id = "integer"
kind = "text"
occurred_at = "timestamp"
loaded_at = "timestamp"
seconds = "float"

[sources.orders]
path = "data/orders/*.parquet"
kind = "log"
key = ["order_id"]
revision = "revision"
event_time = "placed_at"
available = { column = "updated_at" }
[sources.orders.columns]
order_id = "integer"
revision = "integer"
customer_id = "integer"
status = "text"
cents = "integer"
placed_at = "timestamp"
updated_at = "timestamp"

[sources.customers]
path = "data/customers/*.parquet"
kind = "log"
key = ["customer_id"]
available = { column = "updated_at" }
columns = { customer_id = "integer", email = "text", segment = "text", updated_at = "timestamp" }

[models.stg_orders]
key = ["order_id"]

[models.customer_value]
key = ["customer_id"]
"""


def day(number: int) -> date:
    return START + timedelta(days=number)


def write(folder: Path, days: int, events_a_day: int = 10_000) -> None:
    """The project, with a file a month for each source."""
    (folder / "models").mkdir(parents=True)
    for name, sql in (STAGING | {name: mart.sql for name, mart in MARTS.items()}).items():
        (folder / "models" / f"{name}.sql").write_text(sql)
    (folder / "replay.toml").write_text(
        f'[project]\nname = "shop"\nstart = "{START}"\nend = "{day(days - 1)}"\n{SOURCES}'
    )
    with duckdb.connect() as db:
        for source, available, rows in _versions(days, events_a_day):
            (folder / "data" / source).mkdir(parents=True)
            db.execute(f"CREATE OR REPLACE TABLE versions AS {rows}")
            month = f"date_trunc('month', {available})::DATE"
            for (first,) in db.sql(f"SELECT DISTINCT {month} FROM versions").fetchall():
                file = folder / "data" / source / f"{first:%Y-%m}.parquet"
                db.sql(f"FROM versions WHERE {month} = '{first}' ORDER BY {available}").write_parquet(str(file))


def _versions(days: int, events_a_day: int) -> list[tuple[str, str, str]]:
    def spread(a_day: int) -> str:
        return f"TIMESTAMP '{START}' + to_microseconds(i * 86400000000 // {a_day})"

    events = f"""
        SELECT i AS event_id, (hash(i, 1) % {CUSTOMERS})::BIGINT AS customer_id,
            ['VIEW', 'View', 'CLICK', 'CART', 'SEARCH', 'BOT'][1 + (hash(i, 2) % 6)::INT] AS kind,
            {spread(events_a_day)} AS occurred_at,
            occurred_at + to_seconds((hash(i, 3) % if(i % 100 = 0, 3 * 86400, 600))::BIGINT) AS loaded_at,
            hash(i, 4) % 60000 / 100.0 AS seconds
        FROM range({days * events_a_day}) AS events(i)
    """
    lags = "[60, 3600 + hash(i, 7) % 400000, 500000 + hash(i, 8) % 3000000]"
    orders = f"""
        SELECT i AS order_id, revision, (hash(i, 5) % {CUSTOMERS})::BIGINT AS customer_id,
            if(i % 200 = 7, 'test', ['placed', if(i % 25 = 3, 'cancelled', 'shipped'), 'returned'][revision]) AS status,
            (500 + hash(i, 6) % 30000)::BIGINT AS cents, {spread(1000)} AS placed_at,
            placed_at + to_seconds({lags}[revision]::BIGINT) AS updated_at
        FROM range({days * 1000}) AS orders(i), range(1, 4) AS revisions(revision) WHERE revision < 3 OR i % 10 = 0
    """
    customers = f"""
        SELECT i AS customer_id, 'User' || i || '@Example.org' AS email,
            ['new', 'regular', 'gold', NULL][1 + (hash(i, n) % 4)::INT] AS segment,
            TIMESTAMP '{START}' + to_seconds(n * 86400 + if(n = 0, 0, i)) AS updated_at
        FROM range({CUSTOMERS}) AS customers(i), range({days}) AS days(n) WHERE n = 0 OR (i + n) % 500 = 0
    """
    return [("events", "loaded_at", events), ("orders", "updated_at", orders), ("customers", "updated_at", customers)]


def by_hand(mart: Mart, date_sql: str) -> str:
    """A mart for the day `date_sql`, by someone who knows the data: events are never revised, and no order's
    `placed_at` changes. So it filters first, and stores no staging table."""
    recent = f"AND placed_at >= $window_end - INTERVAL {mart.recent} DAY" if mart.recent else ""
    query = f"""
        WITH events AS (SELECT * FROM read_parquet('data/events/*.parquet') WHERE loaded_at <= $as_of),
        orders AS (SELECT * FROM read_parquet('data/orders/*.parquet') WHERE updated_at <= $as_of {recent}
            QUALIFY row_number() OVER (PARTITION BY order_id ORDER BY revision DESC) = 1),
        customers AS (SELECT * FROM read_parquet('data/customers/*.parquet') WHERE updated_at <= $as_of
            QUALIFY row_number() OVER (PARTITION BY customer_id ORDER BY updated_at DESC) = 1),
        {", ".join(f"{name} AS ({sql})" for name, sql in STAGING.items())}
        {mart.sql}
    """
    for parameter, value in {
        "$as_of": "($window_end - INTERVAL 1 MICROSECOND)",
        "$window_end": "($window_start + INTERVAL 1 DAY)",
        "$window_start": "$partition_date::TIMESTAMP",
        "$partition_date": date_sql,
    }.items():
        query = query.replace(parameter, value)
    return query
