"""The billing workload, and its baseline: invoicing.py FOLDER [FIRST_DAY].

Its marts are as dbt projects have them. They join, group and rank all history, and only one knows what day it is.
The baseline is a plain DuckDB loop over the same SQL, which writes each mart of each day to Parquet.
"""

import sys
import tomllib
from datetime import date, timedelta
from pathlib import Path

import duckdb

START = date(2023, 1, 1)  # early enough for three years of closed partitions
STAGING = {
    "stg_plans": "SELECT id AS plan_id, title AS plan, is_extra FROM plans",
    "stg_accounts": "SELECT id AS account_id, trim(company) AS company, upper(country) AS country,"
    " coalesce(tier, 'trial') AS tier, opened_at FROM accounts",
    "stg_invoices": "SELECT id AS invoice_id, account_id, state, rate, issued_at FROM invoices WHERE state <> 'draft'",
    "stg_lines": "SELECT id AS line_id, invoice_id, plan_id, seats, (cents / 100)::DECIMAL(12, 2) AS amount FROM lines",
    "stg_payments": "SELECT id AS payment_id, invoice_id, method, went_through, tried_at,"
    " (cents / 100)::DECIMAL(12, 2) AS amount FROM payments",
}
MARTS = {
    "fct_lines": """
        SELECT stg_lines.*, account_id, issued_at, plan, is_extra, amount::DOUBLE * rate AS dollars
        FROM stg_lines JOIN stg_invoices USING (invoice_id) LEFT JOIN stg_plans USING (plan_id)""",
    "fct_invoices": """
        WITH charges AS (
            SELECT invoice_id, count(*) AS lines, sum(amount) AS charged, sum(dollars) AS dollars,
                bool_or(is_extra) AS has_extra
            FROM fct_lines GROUP BY invoice_id),
        receipts AS (
            SELECT invoice_id, sum(amount) FILTER (went_through) AS received,
                count(*) FILTER (NOT went_through) AS declined
            FROM stg_payments GROUP BY invoice_id),
        newest AS (
            SELECT invoice_id, method FROM stg_payments
            QUALIFY row_number() OVER (PARTITION BY invoice_id ORDER BY tried_at DESC) = 1)
        SELECT invoice_id, account_id, state, issued_at, lines, charged, dollars, has_extra,
            coalesce(received, 0) AS received, coalesce(declined, 0) AS declined, method,
            row_number() OVER (PARTITION BY account_id ORDER BY issued_at) AS place
        FROM stg_invoices
        LEFT JOIN charges USING (invoice_id) LEFT JOIN receipts USING (invoice_id)
        LEFT JOIN newest USING (invoice_id)""",
    "dim_accounts": """
        SELECT *, if(invoices > 1, 'repeat', 'first') AS standing FROM stg_accounts LEFT JOIN (
            SELECT account_id, count(*) AS invoices, count(DISTINCT method) AS methods, min(issued_at) AS earliest,
                max(issued_at) AS latest, sum(dollars) AS dollars, median(charged) AS typical
            FROM fct_invoices WHERE state <> 'void' GROUP BY account_id) USING (account_id)""",
    "monthly_revenue": """
        SELECT date_trunc('month', issued_at)::DATE AS month, country, tier, count(*) AS invoices,
            count(DISTINCT account_id) AS accounts, sum(dollars) AS dollars
        FROM fct_invoices JOIN stg_accounts USING (account_id) WHERE state <> 'void' GROUP BY ALL""",
    "plan_totals": "SELECT plan, sum(seats) AS seats, sum(amount) AS charged, avg(dollars) AS dollars"
    " FROM fct_lines GROUP BY plan",
    "overdue": """
        SELECT invoice_id, account_id, charged - received AS due, $partition_date - issued_at::DATE AS age
        FROM fct_invoices WHERE state = 'open' AND received < charged AND issued_at::DATE < $partition_date - 30""",
    "top_accounts": """
        SELECT account_id, company, dollars, dollars / sum(dollars) OVER () AS share
        FROM dim_accounts WHERE dollars IS NOT NULL ORDER BY dollars DESC, account_id LIMIT 100""",
}
CHECKS = """
[models]
fct_lines.key = ["line_id"]
fct_invoices.key = ["invoice_id"]
fct_invoices.checks.known_account = "FROM fct_invoices ANTI JOIN stg_accounts USING (account_id)"
dim_accounts.key = ["account_id"]
dim_accounts.not_null = ["country"]
"""
_TYPES = {"VARCHAR": "text", "BIGINT": "integer", "DOUBLE": "float", "BOOLEAN": "boolean", "TIMESTAMP": "timestamp"}
_MACROS = f"""
    CREATE MACRO draw(below, one, other) AS (hash(one, other) % below::UBIGINT)::BIGINT;
    CREATE MACRO moment(day) AS TIMESTAMP '{START}' + to_seconds(day * 86400);
    CREATE MACRO code(prefix, number) AS prefix || left(md5(number::VARCHAR), 16);
"""


def _sources(days: int, a_day: int) -> dict[str, str]:
    """Each version has the `day`, with its fraction, on which it is synced."""
    issued = (
        f"(SELECT n, n / {a_day} AS issued, 1 + draw(4200, n, 'wait') / 100 AS wait FROM range({days * a_day}) t(n))"
    )
    return {
        "plans": f"""
            SELECT n AS id, 'Plan ' || n || '.' || day AS title, n % 4 = 0 AS is_extra, day
            FROM range(40) t(n), range({days}) u(day) WHERE day = 0 OR day % 360 = 9 * n""",
        "accounts": f"""
            SELECT code('ac_', n) AS id, ' Company ' || n AS company,
                ['us', 'fr', 'no', 'kr', 'mx', 'za'][1 + draw(6, n, 'country')] AS country,
                ['team', 'firm', NULL][1 + draw(3, n, version)] AS tier, moment(10 * n / {a_day}) AS opened_at,
                10 * n / {a_day} + version * (1 + draw(104, n, 'upgrade')) AS day
            FROM range({days * a_day // 10 + 1}) t(n), range(2) u(version) WHERE version = 0 OR n % 5 = 0""",
        "invoices": f"""
            SELECT code('in_', n) AS id, code('ac_', draw(n // 10 + 1, n, 'account')) AS account_id,
                CASE step WHEN 0 THEN 'draft' WHEN 1 THEN 'open' ELSE if(n % 30 = 1, 'void', 'paid') END AS state,
                0.5 + draw(9973, n, 'rate') / 7919 AS rate, moment(issued) AS issued_at,
                issued + [0.0001, 0.04, wait][step + 1] AS day
            FROM {issued}, range(3) u(step) WHERE step < 2 OR n % 50 <> 2""",
        "lines": f"""
            SELECT 5 * n + place AS id, code('in_', n) AS invoice_id, draw(40, id, 'plan') AS plan_id,
                1 + draw(20, id, 'seats') AS seats, 500 + draw(90000, id, version) AS cents,
                version = 1 AND draw(200, id, 'fix') = 0 AS deleted,
                issued + 0.001 + version * (0.04 + draw(2300, id, 'late') / 100) AS day
            FROM {issued}, range(5) u(place), range(2) v(version)
            WHERE place <= n % 5 AND (version = 0 OR draw(50, id, 'fix') = 0)""",
        "payments": f"""
            SELECT 2 * n + attempt AS id, code('in_', n) AS invoice_id,
                ['card', 'debit', 'wire'][1 + draw(3, id, 'method')] AS method, attempt = 1 AS went_through,
                500 + draw(200000, n, 'paid') AS cents, issued + 0.08 + attempt * wait AS day, moment(day) AS tried_at
            FROM {issued}, range(2) u(attempt) WHERE if(attempt = 0, n % 10 = 0, n % 50 <> 2 AND n % 30 <> 1)""",
    }


def write(folder: Path, days: int, invoices_a_day: int) -> None:
    (folder / "models").mkdir(parents=True)
    for name, sql in (STAGING | MARTS).items():
        (folder / f"models/{name}.sql").write_text(sql)
    settings = f'[project]\nname = "billing"\nstart = "{START}"\nend = "{START + timedelta(days - 1)}"\n'
    db = duckdb.connect().execute(_MACROS)
    (folder / "data").mkdir()
    for name, query in _sources(days, invoices_a_day).items():
        db.execute(f"CREATE OR REPLACE TABLE own AS SELECT * EXCLUDE (day), moment(day) AS synced_at FROM ({query})")
        monthly = "SELECT *, strftime(synced_at, '%Y%m') AS month FROM own ORDER BY synced_at"
        db.execute(f"COPY ({monthly}) TO '{folder}/data/{name}' (FORMAT parquet, PARTITION_BY (month))")
        columns = ", ".join(f'{column} = "{_TYPES[kind]}"' for column, kind, *_ in db.sql("DESCRIBE own").fetchall())
        settings += f'\n[sources.{name}]\npath = "data/{name}/*/*.parquet"\nkind = "log"\nkey = ["id"]\n'
        settings += f'available = {{ column = "synced_at" }}\ncolumns = {{ {columns} }}\n'
        settings += 'retracted = "deleted"\n' * (name == "lines")
    (folder / "replay.toml").write_text(settings + CHECKS)


def loop(folder: Path, first: date, *, with_checks: bool = False) -> None:
    settings, db = tomllib.loads((folder / "replay.toml").read_text()), duckdb.connect()
    db.execute(f"SET TimeZone = 'UTC'; SET VARIABLE midnight = DATE '{first}'")
    for name, source in settings["sources"].items():
        db.execute(f"""
            CREATE TABLE all_{name} AS
            SELECT *, lead(synced_at, 1, 'infinity') OVER (PARTITION BY id ORDER BY synced_at) AS replaced_at
            FROM read_parquet('{folder / source["path"]}', hive_partitioning = false)
            QUALIFY NOT {source.get("retracted", "false")} ORDER BY synced_at;
            CREATE VIEW {name} AS
            FROM all_{name} WHERE synced_at < getvariable('midnight') AND getvariable('midnight') <= replaced_at
        """)
    for name, sql in STAGING.items():
        db.execute(f"CREATE VIEW {name} AS {sql}")
    for number in range((date.fromisoformat(settings["project"]["end"]) - first).days + 1):
        day = first + timedelta(number)
        db.execute(f"SET VARIABLE midnight = DATE '{day}' + 1")
        for name, sql in MARTS.items():
            (folder / "baseline" / name).mkdir(parents=True, exist_ok=True)
            db.execute(f"CREATE OR REPLACE TABLE {name} AS {sql.replace('$partition_date', f'DATE {str(day)!r}')}")
            db.execute(f"COPY {name} TO '{folder}/baseline/{name}/{day}.parquet'")
        for model in settings["models"].values() if with_checks else ():
            assert not any(db.execute(sql).fetchall() for sql in model["checks"].values())


if __name__ == "__main__":
    loop(Path(sys.argv[1]), date.fromisoformat(sys.argv[2]) if sys.argv[2:] else START)
