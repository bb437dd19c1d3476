"""Seeded queries and histories. Every table has the same five columns, so that any shape can read any other."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

COLUMNS = {"k": "BIGINT", "s": "VARCHAR", "x": "DOUBLE", "d": "DECIMAL(18,2)", "ts": "TIMESTAMP WITH TIME ZONE"}
TABLES = ("t1", "t2", "t3")
START = datetime(2026, 1, 1, tzinfo=UTC)
ORDINARY = [0.1, 0.2, 0.3, 1 / 3, -0.7, 2.5, 1e6 + 0.1, 0.0, 12345.678, None]
EXTREME = [1e300, -1e300, 1e-300, 5e-324, 1e16, -1e16, math.inf, math.nan, 2.0**42, 1e-9]
_EITHER = "coalesce(a.k, b.k) AS k, b.s, a.x, coalesce(b.d, a.d) AS d, a.ts"
_ROUNDED = "::DECIMAL(18, 2) AS d"

# `{a}` and `{b}` are tables. Words in `<one|other>` are a choice. Plain DuckDB has one right answer for these,
# but for the last digits of a float sum.
CLOSED = [
    "SELECT * FROM {a} WHERE <k > 1|s IS NOT NULL|x < 1 OR k = 0|s IN ('a', 'b')|d BETWEEN 1 AND 5|false>",
    "SELECT k % 2 AS k, upper(s) AS s, x * 2 AS x, d, ts + INTERVAL 1 DAY AS ts FROM {a}",
    "SELECT * REPLACE (k + 1 AS k) FROM {a} AS a WHERE a.s.length() > 0",
    "SELECT k, s, x, d, ts FROM (SELECT k + 1 AS n, n * 2 AS k, * EXCLUDE (k) FROM {a} WHERE n > 1)",
    "SELECT k, to_json(struct_pack(k, a.s))::VARCHAR AS s, x, d, ts FROM {a} AS a",
    "SELECT list_sum([k + y FOR y IN [1, 2]])::BIGINT AS k, s, x, d, ts FROM {a}",
    "SELECT unnest(range(k % 3)) AS k, s, x, d, ts FROM {a}",
    "SELECT n AS k, s, x, d, ts FROM {a} AS a(n) JOIN (VALUES (1), (2), (2)) AS v(m) ON m >= n",
    "SELECT k, s, x, d, ts FROM {a} WHERE s::INTEGER IS NULL",
    "SELECT * FROM {a} WHERE ts <<|<=|>|>=> <$as_of|$window_start|$window_end - INTERVAL 2 DAY>",
    "SELECT * FROM {a} WHERE ts::DATE <=|<|>> $partition_date - 1",
    "SELECT * FROM {a} WHERE ts BETWEEN $window_start - INTERVAL 1 DAY AND $window_end",
    "SELECT * FROM {a} WHERE <day($partition_date) % 3 >= k|k = 1 OR ts > $as_of|day($as_of) < 4|$window_end > ts>",
    "SELECT $partition_date - ts::DATE AS k, s, x, d, least(ts, $as_of) AS ts FROM {a}",
    f"SELECT {_EITHER} FROM {{a}} AS a <|LEFT|RIGHT|FULL> JOIN {{b}} AS b ON "
    "<a.k = b.k|a.k = b.k AND a.s <> b.s|a.k IS NOT DISTINCT FROM b.k|a.k > b.k + 1|a.s = b.s AND a.k > 1>",
    f"SELECT {_EITHER} FROM {{a}} AS a <|LEFT> JOIN {{b}} AS b ON a.k = b.k AND b.ts < $window_start",
    "SELECT k, a.s, b.x, a.d, b.ts FROM {a} AS a <|LEFT|RIGHT|FULL> JOIN {b} AS b USING (k)",
    "SELECT * FROM (SELECT k, s, x FROM {a}) <|LEFT|RIGHT|FULL> JOIN (SELECT s, d, k, ts FROM {b}) USING (s, k)",
    "SELECT * FROM (SELECT k, s, x FROM {a}) NATURAL <|LEFT> JOIN (SELECT d, k, ts FROM {b})",
    "SELECT a.* FROM {a} AS a <SEMI|ANTI> JOIN {b} AS b <USING (k)|ON a.k < b.k|ON a.s = b.s AND b.k = 1>",
    "SELECT a.k, b.s, c.x, a.d, c.ts FROM {a} AS a, {b} AS b, t3 AS c WHERE a.k = b.k AND b.s = c.s",
    "SELECT k, a.s, c.x, b.d, c.ts FROM {a} AS a <|FULL> JOIN {b} AS b USING (k) <LEFT|FULL> JOIN t1 AS c USING (k)",
    f"SELECT k, max(s) AS s, <sum(x)|avg(x)|min(x)|avg(d)|avg(k)|median(d)::DOUBLE> AS x, sum(d){_ROUNDED}, "
    "min(ts) AS ts FROM {a} GROUP BY <k|1|ALL> <|HAVING count(*) > 1|HAVING max(d) > 2>",
    "SELECT <count(*)|count(DISTINCT k)|count(x) FILTER (k > 1)|count_if(k = 1)::BIGINT|sum(DISTINCT k)::BIGINT> AS k, "
    f"s, sum(x) FILTER (k > 0) AS x, sum(d) FILTER (k = 1){_ROUNDED}, max(ts) FILTER (k < 2) "
    f"AS ts FROM {{a}} GROUP BY s",
    f"SELECT count(DISTINCT s) AS k, min(s) AS s, <sum(x)|stddev(k)|corr(k, d)> AS x, "
    f"sum(d){_ROUNDED}, max(ts) AS ts FROM {{a}}",
    "SELECT k % 2 AS k, lower(a.s) AS s, sum(x) AS x, max(d) AS d, $as_of AS ts FROM {a} AS a "
    "GROUP BY a.k % 2, lower(s)",
    f"SELECT coalesce(k, 0) + 10 * grouping(k, s) AS k, s, avg(d) AS x, sum(d){_ROUNDED}, max(ts) AS ts "
    "FROM {a} GROUP BY <ROLLUP|CUBE> (k, s)",
    f"SELECT k, string_agg(s, '' ORDER BY s) AS s, sum(sum(x)) OVER () AS x, sum(d){_ROUNDED}, "
    f"max(ts) AS ts FROM {{a}} GROUP BY k",
    "SELECT <rank()|dense_rank()|count(*)|sum(k)> OVER (<|PARTITION BY s> <|ORDER BY d|ORDER "
    "BY ts DESC>)::BIGINT AS k, "
    "s, x, d, ts FROM {a}",
    "SELECT k, s, <sum|avg>(x) OVER (PARTITION BY k <|ORDER BY ts>) AS x, max(d) OVER "
    "(PARTITION BY s) AS d, ts FROM {a}",
    "SELECT k, s, x, min(d) OVER (ORDER BY k RANGE BETWEEN 1 PRECEDING AND CURRENT ROW) AS d, ts FROM {a}",
    "SELECT * FROM {a} QUALIFY rank() OVER (PARTITION BY k ORDER BY ts) = 1",
    "SELECT * FROM {a} ORDER BY ALL LIMIT 3",
    "SELECT <row_number(|ntile(2|lag(k|lead(k|first_value(k|rank(> ORDER BY k DESC, s, x, d, ts) "
    "OVER (<|PARTITION BY s> <|ORDER BY k, d>) AS k, s, x, d, ts FROM {a}",
    "SELECT * FROM {a} ORDER BY if(k = 1, INTERVAL 1 DAY, to_hours(20 * k)) DESC, k, s, x, d, ts LIMIT 2",
    "SELECT count(*) AS k, s, max(x) AS x, max(d, 2)[2] AS d, max(ts) AS ts "
    "FROM (SELECT *, regexp_split_to_table(s || ',z', ',') AS part FROM {a}) GROUP BY s",
    "SELECT DISTINCT k, s, 1.5::DOUBLE AS x, d, date_trunc('month', ts) AS ts FROM {a}",
    "FROM {a} <UNION|UNION ALL|EXCEPT|EXCEPT ALL|INTERSECT|INTERSECT ALL> FROM {b}",
    "SELECT k, s, x FROM {a} UNION ALL BY NAME SELECT d, ts, k FROM {b}",
    "FROM {a} AS a WHERE <|NOT> EXISTS (FROM {b} AS b WHERE <b.k = a.k|b.k = a.k AND b.s <> a.s|b.k = 2|k > a.k>)",
    "FROM {a} WHERE <|s = 'a' OR> k <|NOT> IN (SELECT k FROM {b} <|WHERE k > 0|WHERE s = 'a'>)",
    "SELECT (k IN (SELECT k FROM {b} WHERE s = 'a'))::BIGINT AS k, s, x, d, ts FROM {a}",
    "FROM {a} AS a WHERE d >= (SELECT <avg(d)|min(d) + 1> FROM {b} AS b <|WHERE b.k = a.k>)",
    "SELECT (SELECT count(*) + 1 FROM {b} AS b WHERE a.s = b.s AND b.k > 0) AS k, s, x, d, ts FROM {a} AS a",
    "SELECT k, (SELECT b.s FROM {b} AS b WHERE b.k = a.k AND b.d = a.d) AS s, x, d, ts FROM {a} AS a",
    "SELECT k, min(s) AS s, max(x) AS x, max(d) AS d, max(ts) AS ts FROM {a} GROUP BY k "
    "HAVING count(*) >= (SELECT count(*) / 4 FROM {b})",
    "SELECT count(*) AS k, 'all' AS s, max(x) AS x, max(d) AS d, $as_of AS ts FROM {a} WHERE k = 1 GROUP BY <ALL|2>",
    "SELECT <k + 1|max(k) - 1|-k> AS k, s, max(x) AS x, max(d) AS d, max(ts) AS ts FROM {a} GROUP BY k, s HAVING k > 1",
    "SELECT count(*) AS k, lower(s) AS s, max(x) AS x, min(d) AS d, max(ts) AS ts FROM {a} GROUP BY <2|s|lower(s)> "
    "HAVING <k > 1|d > 1|max(d) > 2|max(k) > 1>",
    "SELECT rank() OVER (ORDER BY <k|d>) AS k, s, x, d, ts FROM {a} QUALIFY <k = 1|rank() OVER (ORDER BY s) = k>",
    "SELECT <count(*)|rank() OVER (ORDER BY count(*))> AS k, s, max(x) AS x, max(d) AS d, max(ts) AS ts FROM {a} "
    "GROUP BY s QUALIFY count(*) = min(count(*)) OVER ()",
    "SELECT a.* <|REPLACE (b.k AS k)> FROM {a} AS a <RIGHT|FULL> JOIN {b} AS b USING (k) WHERE <k > 0|a.k IS NULL>",
    "SELECT * EXCLUDE (s2) FROM {a} AS a <|LEFT|RIGHT> JOIN (SELECT k, s AS s2 FROM {b}) AS b USING (k)",
]
# These leave an order open.
OPEN = [
    "SELECT <row_number()|ntile(2)|lag(k)|lead(k, 2, 9)|first_value(k)|last_value(k)|nth_value(k, 2)> "
    "OVER (<|PARTITION BY s> <|ORDER BY d|ORDER BY ts DESC>) AS k, s, x, d, ts FROM {a}",
    "SELECT k, string_agg(s, '') OVER (PARTITION BY k <|ORDER BY d>) AS s, x, d, ts FROM {a}",
    "SELECT k, s, <sum(d)|min(d)|stddev(d)|var_pop(k)|arg_max(d, k)|mode(d)|any_value(d)|rank(ORDER BY d)> "
    "OVER (ORDER BY k ROWS 2 PRECEDING)::DOUBLE AS x, d, ts FROM {a}",
    "SELECT k, s, sum(x) OVER (PARTITION BY s ORDER BY k ROWS UNBOUNDED PRECEDING) AS x, d, ts FROM {a}",
    "FROM {a} QUALIFY row_number() OVER (PARTITION BY k ORDER BY s DESC) = 1",
    "SELECT k, <first(s)|last(s)|any_value(s)|arg_max(s, d)|min_by(s, k)|mode(s)|string_agg(s)|string_agg(DISTINCT s)"
    "|list(s ORDER BY d)::VARCHAR> AS s, last(x) AS x, first(d) AS d, max(ts) AS ts FROM {a} GROUP BY k",
    "SELECT row_number() OVER (ORDER BY count(*)) AS k, s, sum(x) AS x, max(d) AS d, min(ts) "
    "AS ts FROM {a} GROUP BY <s|2>",
    "FROM {a} <|ORDER BY k|ORDER BY 2 DESC|ORDER BY d NULLS FIRST, k + 1> LIMIT <1|3|2 OFFSET 1>",
    "SELECT -k AS k, s, x, d, ts FROM {a} AS a ORDER BY <k|a.k|s DESC, 1> <|LIMIT 3>",
    "SELECT count(*) AS k, s, max(x) AS x, max(d) AS d, max(ts) AS ts FROM {a} GROUP BY ALL ORDER BY k DESC LIMIT 2",
    "SELECT <k|count(*)> AS k, s, min(x) AS x, max(d) AS d, min(ts) AS ts FROM {a} AS a "
    "GROUP BY <ROLLUP|CUBE> (a.k, s) <ORDER BY s LIMIT 4|QUALIFY row_number() OVER (PARTITION BY s) = 2>",
    "SELECT DISTINCT ON (<k|s, k|1>) k, s, x, d, ts FROM {a} <|ORDER BY d DESC>",
    "SELECT DISTINCT k, s, x, d, ts FROM {a} <|ORDER BY s> LIMIT 3",
    "FROM {a} <UNION|UNION ALL> FROM {b} <|ORDER BY k DESC> LIMIT 4",
    "SELECT k, (SELECT b.s FROM {b} AS b <|WHERE b.k = a.k> ORDER BY b.d LIMIT 1) AS s, x, d, ts FROM {a} AS a",
    "SELECT a.k, b.s, b.x, b.d, a.ts FROM {a} AS a ASOF <|LEFT> JOIN {b} AS b <USING (k, ts)|ON a.ts >= b.ts>",
    "SELECT n AS k, s, x, d, ts FROM {a}, unnest([k, 7]) AS u(n) LIMIT 5",
]
_CHOICES = {"<<|<=|>|>=>": ["<", "<=", ">", ">="], "<=|<|>>": ["=", "<", ">"]}


def chosen(random, shape):
    for spelled, options in _CHOICES.items():
        shape = shape.replace(spelled, random.choice(options))
    found, rest = "", shape
    while (start := _next_choice(rest)) is not None:
        end = _end_of_choice(rest, start)
        found, rest = found + rest[:start] + random.choice(rest[start + 1 : end].split("|")), rest[end + 1 :]
    return found + rest


def _next_choice(text):
    """A comparison has a space on each side, and a choice has none inside its brackets."""
    return next((at for at, each in enumerate(text) if each == "<" and text[at + 1] not in " =>"), None)


def _end_of_choice(text, start):
    return next(at for at in range(start + 1, len(text)) if text[at] == ">" and text[at - 1] not in " <")


def query(random, depth, shape=None):
    """Its SQL, and whether it leaves no order open."""
    ctes, is_closed = [], True

    def table(level):
        if not level or random.random() < 0.25:
            return random.choice(TABLES)
        inner = select(level, random.choice(CLOSED + OPEN))
        if random.random() < 0.5:
            return f"({inner})"
        ctes.append(f"c{len(ctes)} AS ({inner})")
        return f"c{len(ctes) - 1}"

    def select(level, shape):
        nonlocal is_closed
        # Another shape could turn the last digit of a sum into other rows.
        is_closed &= shape in CLOSED and (
            level == depth or not any(f"{each}(" in shape or f"{each}>" in shape for each in ("sum", "avg"))
        )
        return chosen(random, shape).format(a=table(level - 1), b=table(level - 1) if "{b}" in shape else "")

    body = select(depth, shape or random.choice(CLOSED + OPEN))
    return f"{'WITH ' + ', '.join(ctes) if ctes else ''} {body}", is_closed


def history(random, partitions, *, extreme):
    """Rows with spans: revised, retracted, repeated, with NULL keys and ties. A table may be empty."""
    floats = ORDINARY + EXTREME * extreme

    def values():
        return [
            random.choice([0, 1, 1, 2, 3, None]),
            random.choice(["a", "a", "b", "C", "", None]),
            random.choice(floats),
            random.choice([Decimal("1.10"), Decimal("2.25"), Decimal("-7.00"), Decimal("4.01"), None]),
            random.choice([None, *(START + timedelta(hours=12 * each) for each in range(2 * partitions))]),
        ]

    rows, is_brief = [], random.random() < 0.2
    for _ in range(random.choice([0, 3, 8, 14, 14])):
        row, begin = values(), random.randrange(partitions)
        while begin < partitions:
            end = begin + 1 if is_brief else random.choice([partitions, random.randint(begin + 1, partitions)])
            rows += [(*row, begin, end)] * random.choice([1, 1, 1, 2])
            place, begin = random.randrange(len(row)), end + random.choice([0, 0, 1, partitions])
            row[place] = values()[place]
    return rows
