import itertools

import duckdb
import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline.sql.macros.library import Library
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, causes, edit, shown
from replay_pipeline_tests.support import statuses, tuples

MACROS = """
-- Money; and more.
CREATE MACRO twice(x) AS x + x;
create or replace function plus(a, b := 10) as a + b /* ; */ ;
CREATE MACRO "Odd Name"(x) AS twice(plus(x));
CREATE MACRO total(x) AS sum(x);
CREATE MACRO one() AS 1;
CREATE MACRO upper(x) AS system.main.upper(trim(x));
CREATE MACRO pair() AS TABLE FROM (VALUES (1), (2)) AS v(n);
CREATE MACRO above(n) AS (SELECT count(*) FROM events WHERE amount > n);
CREATE MACRO is_double(n) AS n IN (SELECT amount * 2 FROM events) AND EXISTS (FROM events WHERE amount = n);
CREATE MACRO shifted(by_) AS list_transform([1, 2], lambda amount: amount + by_);
CREATE MACRO each_plus(xs, x) AS [x + y FOR y IN xs];
CREATE MACRO field(s) AS s.f + s.f.abs();
CREATE MACRO label(x) AS 'one;' || x, (x, y) AS 'two' || x || y;
CREATE MACRO typed(x DOUBLE) AS x / 3;
CREATE MACRO bucket(x) AS CASE WHEN x BETWEEN 2 AND 4 THEN 'mid' ELSE 'é' END;
CREATE MACRO big(least_ := 4) AS TABLE SELECT id, (amount) AS amount FROM events WHERE amount >= least_;
CREATE MACRO counted(t) AS TABLE WITH a AS (FROM query_table(t)) SELECT count(*) AS n FROM a;
CREATE MACRO counted_again(t) AS TABLE FROM counted(t)
"""
QUERIES = [
    "SELECT id, upper(id) AS u FROM events ORDER BY one() DESC, amount LIMIT 1",
    "SELECT [y FOR y IN [n, 5] IF y > one()] AS l, 'a' LIKE 'a' ESCAPE '!' AS b FROM pair() WHERE n IN (VALUES (2))",
    "SELECT id, amount, total(1) AS t FROM events GROUP BY ROLLUP(id), amount",
    "SELECT above(amount) AS a, shifted(amount)[1] AS b FROM events AS e GROUP BY above(amount), shifted(amount)[1]",
    "SELECT twice(amount) * 3, twice(twice(amount - 1)) AS b FROM events",
    'SELECT plus(amount), plus(amount, b := 1) AS b, plus(b => 2, a => 3) AS c, "Odd Name"(amount) AS d FROM events',
    "SELECT amount.twice() AS a, events.amount.plus(1) AS b, (amount + 1).twice() AS c FROM events",
    "SELECT bucket(amount) AS b, total(amount) AS t FROM events GROUP BY bucket(amount) HAVING total(1) > 1",
    "SELECT id, above(amount) AS n, is_double(amount) AS d FROM events AS e",
    "SELECT above(min(amount)) AS n FROM events AS e",
    "SELECT shifted(amount) AS a, each_plus([amount], 2) AS b, field({'f': -amount}) AS c FROM events",
    "SELECT label(id) AS a, label(id, 1) AS b, typed(amount) AS c FROM events",
    "FROM big() AS b(key) JOIN big(8) AS c ON b.key = c.id SELECT key, c.amount",
    "WITH few AS (FROM events WHERE twice(amount) < 9) FROM counted(few), counted_again('events') AS c(m)",
    """SELECT twice(amount) AS a, 1.50 AS b, 1e3 AS c, true AS d, DATE '2026-01-01' + INTERVAL 2 DAY AS e,
        id LIKE 'e%' AS f, id[1:1] AS g, sum(amount) FILTER (amount > 1) OVER w AS h, -amount ** 2 AS i,
        extract(day FROM DATE '2026-01-09') AS j, amount NOT IN (1, 2) AS k, '{"a": 1}'::JSON->>'a' AS l,
        amount::DECIMAL(9, 2) AS m, amount IS NOT DISTINCT FROM NULL AS n
    FROM (SELECT * EXCLUDE (revision) FROM events) WINDOW w AS (ORDER BY id) QUALIFY rank() OVER w < 4""",
    "SELECT twice(amount) AS a FROM events UNION ALL BY NAME (SELECT plus(1) AS a LIMIT 1)",
]


def test_a_macro_means_what_it_does_in_duckdb(folder):
    folder.with_events(*DAILY, start=DAYS[4]).write("macros/all.sql", MACROS)
    for number, sql in enumerate(QUERIES):
        folder.write(f"models/m{number}.sql", sql)
    assert set(statuses(folder.backfill())) == {"published"}
    with duckdb.connect() as db:
        db.register("rows", folder.api.show("events", DAYS[4]))
        db.execute(f"CREATE TABLE events AS FROM rows; {MACROS}")
        for number, sql in enumerate(QUERIES):
            expected = db.sql(f"FROM ({sql}) ORDER BY ALL").to_arrow_table().to_pylist()
            assert folder.api.show(f"m{number}", DAYS[4]).to_pylist() == expected, sql
    folder.write("macros/all.sql", "")
    for number in range(len(QUERIES)):
        (folder.root / f"models/m{number}.sql").unlink()
    with pytest.warns(UserWarning, match="passed over"):
        assert set(statuses(folder.api.verify(pinned=True))) == {"match"}


FORMS = [
    *("-{}", "+{}", "~{}", "{} - 1", "1 - {}", "{} ** 2", "{}::TEXT", "{} // 2", "5::TINYINT + {}", "[{}][1]", "({},)"),
    *("NOT {}", "{} AND 1 > 0", "1 < 9 AND {}", "{} OR 1 > 5", "{} IS NULL", "{} IS NOT TRUE", "{} = 3"),
    *("{} IN (1, 3)", "{} NOT IN (SELECT 3)", "3 BETWEEN {} AND 4", "CASE {} WHEN 3 THEN 1 END", "coalesce({}, NULL)"),
    *("INTERVAL ({}) DAY", "{} || 'x'", "{} LIKE '3%'", "{}::TEXT COLLATE nocase", "(SELECT {})", "if({}, 1, 2)"),
]
ARGUMENTS = ["3", "-3", "0.0", "1e3", "2147483648", "'3'", "NULL", "true", "n", "n > 1 AND n < 4", "n = 1 OR n = 2"]


@pytest.mark.parametrize("body", FORMS)
def test_any_body_with_any_argument_in_any_place_gives_duckdbs_value_and_type(body):
    macro = f"CREATE MACRO m(a) AS {body.format('a')}"
    calls = [f"m({each})" for each in ARGUMENTS]
    calls += [form.format(call) for form, call in zip(FORMS, itertools.cycle(["m(3)", "m(n)"]))]
    compared = 0
    with duckdb.connect() as db:
        db.execute(f"CREATE TABLE t AS SELECT 3 AS n; {macro}")
        for call in calls:
            sql = f"SELECT v::TEXT AS v, typeof(v) AS type FROM (SELECT {call} AS v FROM t)"
            try:
                expected = db.sql(sql).fetchall()
            except duckdb.Error:
                continue
            library, _ = Library.split(f"{macro};\n{sql}")
            assert db.sql(library.parse(db, sql, "m.sql")[0].body).fetchall() == expected, call
            compared += 1
    assert compared


def test_variables_keep_their_types_and_stay_text(folder):
    values = "n = -2\nrate = 0.5\nday = 2026-01-02\nids = ['e0', 'e1']\nsay = \"it's; $n --\"\nyes = true"
    folder.with_events(*DAILY, tables=f"[vars]\n{values}")
    sql = "SELECT 1-$n AS a, sum(amount) * $RATE AS b, ($day - $n)::TEXT AS c, $say AS d, '$n' AS e FROM events"
    folder.write("models/totals.sql", f"{sql} WHERE id IN $ids AND $yes")
    folder.backfill()
    assert tuples(folder.api.show("totals", DAYS[4])) == [(3, 1.5, "2026-01-04", "it's; $n --", "$n")]
    assert tuples(folder.api.query("SELECT $rate", DAYS[0])) == [(0.5,)]
    query = "SELECT max(amount * $n), $n AS n FROM events GROUP BY $n ORDER BY $n"
    assert folder.api.query(query, DAYS[0]).to_pylist() == [{"max((amount * $n))": -2, "n": -2}]
    folder.with_events()
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}


@pytest.mark.parametrize(("file", "old", "new"), [("macros/m.sql", "x * ", "2 * x * "), ("replay.toml", "= 3", "= 6")])
def test_an_edit_reaches_only_the_models_that_use_it(folder, file, old, new):
    folder.with_events(*DAILY, tables="[vars]\nrate = 3\nother = 1")
    folder.write("macros/m.sql", "CREATE MACRO taxed(x) AS x * $rate; CREATE MACRO same(x) AS x;")
    folder.write("models/gross.sql", "SELECT sum(taxed(amount)) AS total FROM events")
    folder.write("models/net.sql", "SELECT sum(same(amount)) * $other AS total FROM events")
    folder.backfill()
    edit(folder, file, old, new)
    outcomes = folder.api.verify()
    assert (causes(outcomes, "gross"), causes(outcomes, "net")) == ([["code_changed"]] * 5, [[]] * 5)
    assert (
        "A macro or variable that models/gross.sql uses"
        in next(each for each in outcomes if each.causes).explanation[0]
    )
    assert {asset for asset, changed in tuples(folder.api.status(), "asset", "definition_changed") if changed} == {
        "gross"
    }
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}
    edit(folder, "replay.toml", "[vars]", f'[models.gross]\napplies_from = "{DAYS[3]}"\n[vars]')
    folder.api.restate(all=True, reason="new rate")
    assert shown(folder, "gross", "total") == [3, 9, 21, 90, 186]


def test_models_with_macros_and_variables_keep_the_fast_paths(folder):
    folder.with_events(*DAILY, tables="[vars]\ndays = 2")
    folder.write(
        "macros/m.sql",
        """CREATE MACRO cents(x) AS x * 100 * $days; CREATE MACRO total(x) AS sum(x);
        CREATE MACRO recent(t) AS t >= $window_end - to_days($days); CREATE MACRO rows_of(t) AS TABLE
            FROM query_table(t)""",
    )
    folder.write("models/staged.sql", "SELECT cents(amount) AS cents, available_at FROM rows_of(events)")
    folder.write("models/lately.sql", "SELECT total(cents) AS total FROM staged WHERE recent(available_at)")
    folder.write("models/totals.sql", "SELECT total(cents) AS total FROM staged")
    computed = dict(tuples(folder.api.check(), "asset", "computed"))
    assert computed == {"events": None, "staged": "once", "lately": "once", "totals": "once"}
    folder.backfill()
    assert shown(folder, "lately", "total") == [200, 600, 1200, 2400, 4800]


@pytest.mark.parametrize(
    ("macros", "sql", "message"),
    [
        ("CREATE MACRO a() AS 1;\nCREATE MACRO b() AS now()", "1", "macros/m.sql, line 2, column 21: now reads"),
        ("CREATE MACRO a() AS TABLE FROM read_csv('x')", "1", "macros/m.sql, line 1, .* reads a file"),
        ("CREATE MACRO a(x := random()) AS x", "1", "the parameter x of a.*random"),
        ("CREATE MACRO a(t) AS TABLE FROM query_table(t)", "(FROM a('x/y'))", "is a file"),
        ("CREATE MACRO a() AS 1; DROP TABLE events", "1", "not a whole CREATE MACRO"),
        ("CREATE MACRO a(x AS 1", "1", "not a whole CREATE MACRO"),
        ("CREATE MACRO a() AS 1 +", "1", "macros/m.sql.*syntax error"),
        ("CREATE MACRO a() AS 1; CREATE MACRO A() AS 2", "1", "already defined"),
        ("CREATE MACRO a() AS b(); CREATE MACRO b() AS a()", "a()", "calls itself"),
        ("CREATE MACRO a(x) AS x", "a(1, 2)", r"totals.sql: a call of a fits none.*\nWrite a\(x\)"),
        ("CREATE MACRO a(x) AS sum(x)", "a(1) OVER ()", "with OVER"),
        ("CREATE MACRO a() AS (FROM nowhere)", "a()", "through a macro: there is no source or model 'nowhere'"),
        ("CREATE MACRO a() AS $nothing", "1", r"no parameter \$nothing"),
        ("CREATE MACRO a(x) AS x + x + x + x", "a(" * 20 + "1" + ")" * 20, "too large"),
    ],
)
def test_a_bad_macro_is_refused(folder, monkeypatch, macros, sql, message):
    monkeypatch.setattr("replay_pipeline.sql.macros.expansion._MOST_NODES", 50_000)
    folder.with_events().write("macros/m.sql", macros)
    folder.write("models/totals.sql", f"SELECT {sql} AS n")
    with pytest.raises(ProjectError, match=message):
        folder.api.check()


def test_a_file_of_jinja_is_passed_over(folder):
    folder.with_events().write("macros/dbt.sql", "{% macro a() %} select 1; create function f() as 1 {% endmacro %}")
    assert "macros/dbt.sql has no CREATE MACRO statement" in folder.replay("check").stderr


def test_a_variable_cannot_take_the_name_of_a_parameter(folder):
    with pytest.raises(ProjectError, match="already a parameter"):
        folder.with_events(tables="[vars]\nAS_OF = 1").api.check()
