"""`explain`, on each kind of change, source and model."""

import json
from decimal import Decimal

import pytest

from replay_pipeline import Project
from replay_pipeline.errors import UsageError
from replay_pipeline.runs.explain import bridge as bridging
from replay_pipeline.runs.explain.tracks import Track
from replay_pipeline.runs.explain.trials import Leg
from replay_pipeline_tests.maintenance.helpers import ANN, deliver, erase, with_people
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, edit, stored, with_balance
from replay_pipeline_tests.store.formats import copy_project

LAST = DAYS[-1]
PANDAS = """
    import random

    import replay_pipeline

    @replay_pipeline.model
    def doubled(totals):
        return totals.assign(total=totals.total * 2)
"""


def steps(folder, asset="totals", column="total", *where, key=LAST, **options):
    bridge = folder.api.explain(asset, key, dict(where), **options)
    assert sum(each.effects[column] for each in bridge.steps) == bridge.after[column] - bridge.before[column]
    return [(each.cause, each.asset, each.file, each.effects[column]) for each in bridge.steps]


def late(folder, name, *rows):
    folder.deliver(name, *rows)
    folder.api.ingest()


def ids(step):
    return [(row.after or row.before)["id"] for row in step.source_rows]


@pytest.fixture
def published(folder):
    folder.with_events(*DAILY).backfill()
    return folder


def test_the_command_gives_each_step_with_its_rows_and_stores_nothing(published):
    late(published, "late.csv", LATE, "e0,2,2026-01-02T10:00,6", "tomorrow,1,2026-01-09T10:00,1")
    late(published, "no_matter.csv", "e1,2,2026-01-03T10:00,2")
    edit(published, "models/totals.sql", "sum(amount)", "2 * sum(amount)")
    before = stored(published)
    edited, delivered = published.json("explain", "totals", LAST)
    assert (edited["cause"], edited["asset"], edited["effects"]) == ("edit", "totals", {"n": 0, "total": 31})
    assert (delivered["file"], delivered["effects"]) == ("data/late.csv", {"n": 1, "total": 210})
    assert delivered["received_at"] == published.json("deliveries", "events")[1]["received_at"]
    assert [delivered[f"rows_{how}"] for how in ("added", "removed", "changed")] == [1, 1, 0]
    added, corrected = delivered["source_rows"]
    assert (corrected["before"]["amount"], corrected["after"]["amount"]) == (1, 6)
    assert added == {
        "before": None,
        "after": {"id": "late", "revision": 1, "available_at": "2026-01-03T09:00:00Z", "amount": 100},
    }
    printed = published.replay("explain", "totals", LAST).stdout
    assert [line.split()[:6] for line in printed.splitlines()[1:5]] == [
        ["version", "1", "5", "31", "1"],
        ["edit", "of", "totals", "+31", "1", "added,"],
        ["events:", "data/late.csv", "+1", "+210", "1", "added,"],
        ["rerun", "6", "272", "1"],
    ]
    assert "changed id e0: revision 1 -> 2" in printed
    frame = Project.load(published.root).explain("totals", LAST)
    assert (frame.effects[1], frame.source_rows[1]) == (delivered["effects"], delivered["source_rows"])
    assert stored(published) == before


def test_no_change_is_no_step_and_bad_questions_are_refused(published):
    assert published.json("explain", "totals", LAST) == []
    assert "no change from version 1 to a rerun" in published.replay("explain", "totals", LAST).stderr
    assert "No row has these values" in published.replay("explain", "events", LAST, "id=nobody").stderr
    assert "Did you mean 'total'" in published.replay("explain", "totals", LAST, "totl=1", status=2).stderr
    assert "COLUMN=VALUE" in published.replay("explain", "totals", LAST, "total", status=2).stderr
    with pytest.raises(UsageError, match="no version 2"):
        published.api.explain("totals", LAST, versions=(1, 2))


def test_versions_are_explained_as_they_were_in_either_direction(published):
    late(published, "late.csv", LATE)
    edit(published, "models/totals.sql", "sum(amount)", "sum(amount) + 1")
    published.api.restate(all=True, reason="late")
    late(published, "later.csv", "later,1,2026-01-03T09:00,1000")
    edit(published, "models/totals.sql", "+ 1", "+ 5")
    forward = [("edit", "totals", None, 1), ("delivery", "events", "data/late.csv", 100)]
    assert steps(published, versions=(1, 2)) == forward
    assert steps(published, versions=(2, 1)) == [(*each[:3], -each[3]) for each in forward]
    assert steps(published, versions=(2, 2)) == []
    assert [each[3] for each in steps(published)] == [4, 1000]


def test_changes_that_cancel_are_both_shown(published):
    late(published, "late.csv", LATE)
    published.api.revoke("events", published.root / "data/late.csv", reason="wrong")
    assert steps(published) == [
        ("delivery", "events", "data/late.csv", 100),
        ("revocation", "events", "data/late.csv", -100),
    ]


def test_a_source_is_explained_by_its_own_key(published):
    late(published, "late.csv", LATE, "e0,2,2026-01-02T10:00,6")
    (step,) = published.api.explain("events", LAST, {"id": "e0"}).steps
    assert (step.effects["amount"], step.rows_changed, step.rows_added, ids(step)) == (5, 1, 0, ["e0"])


def test_each_edited_model_is_a_step_unless_it_needs_the_next(folder):
    folder.with_events(*DAILY).write("models/totals.sql", "SELECT sum(amount) AS total FROM staged")
    folder.write("models/staged.sql", "SELECT amount FROM events")
    folder.backfill()
    edit(folder, "models/staged.sql", "amount", "amount * 2 AS amount")
    edit(folder, "models/totals.sql", "sum(amount)", "sum(amount) + 1")
    assert steps(folder) == [("edit", "staged", None, 31), ("edit", "totals", None, 1)]
    edit(folder, "models/staged.sql", "AS amount", "AS cents")
    edit(folder, "models/totals.sql", "amount", "cents")
    assert steps(folder) == [("edit", "staged, totals", None, 32)]


def test_an_edit_that_reads_another_source_starts_from_what_that_had_then(folder):
    fees = '[sources.fees]\npath = "fees/*.csv"\nkind = "log"\navailable = { column = "at" }\n'
    folder.with_events(*DAILY, tables=fees + 'columns = { at = "date", fee = "decimal(5,2)" }')
    folder.write("fees/1.csv", "at,fee\n2026-01-01,1.50")
    folder.backfill()
    folder.write("fees/2.csv", "at,fee\n2026-01-01,0.25\n2026-01-01,0.00")
    folder.api.ingest()
    edit(folder, "models/totals.sql", "sum(amount)", "sum(amount) - (SELECT sum(fee) FROM fees)")
    assert steps(folder) == [
        ("edit", "totals", None, Decimal("-1.50")),
        ("delivery", "fees", "fees/2.csv", Decimal("-0.25")),
    ]
    found = folder.json("explain", "totals", LAST)
    assert [each["effects"]["total"] for each in found] == ["-1.50", "-0.25"]
    assert found[1]["source_rows"] == [{"before": None, "after": {"at": "2026-01-01", "fee": "0.25"}}]


def test_a_delivery_that_breaks_the_model_shares_a_step_with_the_one_that_mends_it(folder):
    folder.with_events(*DAILY).write("models/totals.sql", "SELECT sum(amount::TINYINT) AS total FROM events")
    folder.backfill()
    late(folder, "bad.csv", "x,1,2026-01-02T10:00,999")
    assert "999" in folder.replay("explain", "totals", LAST, status=1).stderr
    late(folder, "good.csv", "x,2,2026-01-02T11:00,9")
    assert steps(folder) == [("delivery", "events", "data/bad.csv, data/good.csv", 9)]


def test_a_restated_earlier_partition_is_a_step(folder):
    with_balance(folder, *DAILY).backfill()
    late(folder, "late.csv", LATE, "today,1,2026-01-05T09:00,1000")
    folder.api.restate(DAYS[2], reason="late")
    assert steps(folder, "balance", "balance", versions=(1, 2)) == [
        ("delivery", "events", "data/late.csv", 1000),
        ("earlier_partition", "balance", None, 100),
    ]


@pytest.mark.filterwarnings("ignore:rollup reads base.totals")
def test_a_close_names_each_day_that_was_restated(folder):
    tables = '[calendars.close]\ncadence = "0 0 */2 * *"\n[models.rollup]\ncalendars = ["close"]\n'
    folder.with_events(*DAILY, tables=tables).write("models/rollup.sql", "SELECT sum(total) AS total FROM base.totals")
    folder.backfill()
    late(folder, "late.csv", LATE)
    folder.api.restate(all=True, reason="late")
    bridge = folder.api.explain("rollup", DAYS[2], versions=(1, 2), calendar="close")
    assert [(each.label, each.effects["total"]) for each in bridge.steps] == [
        (f"totals: {day} restated", 100) for day in DAYS[2:4]
    ]


def test_a_late_dump_shows_the_rows_that_it_changed_and_took_away(folder):
    folder.configure("""
        [sources.prices]
        path = "drops/*.csv"
        kind = "dump"
        key = ["id"]
        available = { filename = "%Y-%m-%d" }
        max_silence = "9d"
        columns = { id = "text", price = "integer", colour = "text" }
    """)
    folder.write("models/totals.sql", "SELECT sum(price) AS total FROM prices")
    folder.write("drops/2026-01-01.csv", "id,price,colour\na,1,red\nb,2,red\nc,4,red\nd,8,red")
    folder.backfill()
    for day, rows in (
        ("03", "a,11,red\nb,2,blue\nd,8,red"),
        ("02", "a,1,red\nb,2,red\nd,9,red"),
        ("04", "a,11,red\nb,2,blue\nd,18,red"),
    ):
        folder.write(f"drops/2026-01-{day}.csv", f"id,price,colour\n{rows}")
        folder.api.ingest()
    third, fourth = folder.api.explain("totals", LAST).steps
    assert (third.effects["total"], ids(third), third.source_rows[1].after) == (6, ["a", "c"], None)
    assert (fourth.file, fourth.effects["total"], ids(fourth)) == ("drops/2026-01-04.csv", 10, ["d"])


@pytest.mark.parametrize("setting", ['delay = "2d"', "key"])
def test_a_reread_is_a_step(folder, setting):
    folder.with_events(*DAILY, "e0,2,2026-01-02T10:00,101").backfill()
    if setting == "key":
        edit(folder, "replay.toml", 'key = ["id"]', 'key = ["id", "amount"]')
    else:
        folder.with_events(source=setting)
    folder.api.ingest("events", reread=True)
    late(folder, "late.csv", LATE)
    reread, delivered = folder.api.explain("totals", LAST).steps
    assert (reread.cause, reread.effects["total"]) == ("reread", 1 if setting == "key" else -24)
    assert (ids(reread), ids(delivered)) == ([] if setting == "key" else ["e4", "e3"], ["late"])


def test_a_join_is_moved_by_a_version_that_the_cutoff_no_longer_sees(folder):
    folder.with_events(
        "a,1,2026-01-01T10:00,1",
        "a,3,2026-01-04T10:00,3",
        tables="""
        [sources.loans]
        path = "loans.csv"
        kind = "log"
        key = ["loan"]
        available = { column = "seen" }
        columns = { loan = "integer", id = "text", at = "timestamp", seen = "timestamp" }
        [joins.training]
        decisions = "loans"
        at = "at"
        with = [{ source = "events", on = ["id"] }]
        """,
    )
    folder.write("loans.csv", "loan,id,at,seen\n1,a,2026-01-03T10:00,2026-01-05T10:00")
    folder.write("models/lent.sql", "SELECT sum(events_amount) AS total FROM training")
    folder.backfill()
    late(folder, "other.csv", "b,1,2026-01-02T10:00,7")
    late(folder, "late.csv", "a,2,2026-01-02T10:00,20", "c,1,2026-01-02T10:00,7")
    (step,) = folder.api.explain("lent", LAST).steps
    assert (step.file, step.effects["total"]) == ("data/late.csv", 19)
    assert [row.after["amount"] for row in step.source_rows] == [20]


def test_edited_python_needs_its_recorded_code(folder):
    folder.with_events(*DAILY).write("models/doubled.py", PANDAS)
    folder.backfill()
    late(folder, "late.csv", LATE)
    edit(folder, "models/doubled.py", "* 2", "* 3")
    delivery = ("delivery", "events", "data/late.csv", 300)
    assert steps(folder, "doubled") == [delivery, ("undetermined", "doubled", None, 31)]
    assert "--recorded-code" in folder.replay("explain", "doubled", LAST).stdout
    assert steps(folder, "doubled", recorded_code=True) == [("edit", "doubled", None, 31), delivery]
    folder.api.restate(all=True, reason="both")
    edit(folder, "models/doubled.py", "* 3", "* 100")
    assert steps(folder, "doubled", versions=(1, 2)) == [("undetermined", "doubled", None, 331)]
    assert steps(folder, "doubled", versions=(1, 2), recorded_code=True) == [("edit", "doubled", None, 31), delivery]


@pytest.mark.parametrize("rows", [0, 5])
def test_a_model_that_gives_other_rows_each_time_blames_no_delivery(folder, rows):
    folder.with_events(*DAILY).write("models/doubled.py", PANDAS)
    folder.backfill()
    late(folder, "late.csv", LATE)
    edit(folder, "models/doubled.py", "* 2", "+ random.SystemRandom().randrange(10**12)")
    assert [each[0] for each in steps(folder, "doubled", recorded_code=True, rows=rows)] == ["undetermined"]


def test_a_fault_in_the_shortcut_blames_no_delivery(published, monkeypatch):
    late(published, "late.csv", LATE, "other,1,2026-01-03T09:00,7")
    spans = Track.spans
    monkeypatch.setattr(Track, "spans", lambda *own: f"FROM ({spans(*own)}) WHERE id <> 'other'")
    assert steps(published) == [("undetermined", None, None, 107)]


def test_rows_that_hide_each_other_are_all_found_in_a_large_delivery(folder, monkeypatch):
    monkeypatch.setattr(bridging, "_IN_ONE_PASS", 16)
    folder.with_events(*DAILY).write("models/totals.sql", "SELECT max(amount) AS total FROM events")
    folder.backfill()
    highest = {"x0007", "x1500", "x2999"}
    late(folder, "late.csv", *(f"x{n:04},1,2026-01-02,{50 if f'x{n:04}' in highest else 3}" for n in range(3000)))
    (step,) = folder.api.explain("totals", LAST).steps
    assert (set(ids(step)), step.has_more_rows) == (highest, False)
    (step,) = folder.api.explain("totals", LAST, rows=2).steps
    assert (len(ids(step)), step.has_more_rows) == (2, True)


def test_the_largest_rows_of_a_large_delivery_are_the_ones_shown(published):
    amounts = {700: -9000, 1500: 5000}
    late(published, "late.csv", *(f"x{n:04},1,2026-01-02,{amounts.get(n, 1)}" for n in range(2000)))
    (step,) = published.api.explain("totals", LAST, rows=2).steps
    assert (ids(step), step.has_more_rows) == (["x0700", "x1500"], True)


def test_many_small_steps_are_summed_up_for_a_person(published):
    for number in range(30):
        published.deliver(f"late{number:02}.csv", f"x{number},1,2026-01-02,{1000 if number == 20 else 1}")
    published.api.ingest()
    printed = published.replay("explain", "totals", LAST, env={"COLUMNS": "60"}).stdout
    assert "data/late20.csv" in printed
    assert ["20", "smaller", "deliveries", "+20", "+20"] in [line.split()[:5] for line in printed.splitlines()]
    assert max(map(len, printed.splitlines())) <= 60
    assert len(published.json("explain", "totals", LAST)) == 30


def test_no_row_or_file_of_another_tenant_is_shown(folder):
    folder.configure("""
        [sources.sales]
        path = "data/*.csv"
        kind = "log"
        key = ["id"]
        tenant = "firm"
        available = { column = "at" }
        columns = { firm = "text", id = "text", at = "date", amount = "integer" }
    """)
    folder.write(
        "models/ahead.sql", "SELECT firm, 2 * sum(amount) - sum(sum(amount)) OVER () AS total FROM sales GROUP BY 1"
    )
    for name, rows in (
        ("first", "us,1,{0},1\nzq7,1,{0},2"),
        ("zq7", "zq7,2,{0},10"),
        ("both", "zq7,3,{0},100\nus,3,{0},1000"),
    ):
        folder.write(f"data/{name}.csv", "firm,id,at,amount\n" + rows.format(DAYS[0]))
        folder.backfill() if name == "first" else folder.api.ingest()
    for scope in ["--tenant", "us"], ["firm=us"]:
        other, both = found = folder.json("explain", "ahead", LAST, *scope)
        assert (other["effects"], other["file"], other["source_rows"]) == ({"total": -10}, None, [])
        assert (both["effects"], [row["after"]["amount"] for row in both["source_rows"]]) == ({"total": 900}, [1000])
        assert "zq7" not in json.dumps(found) + folder.replay("explain", "ahead", LAST, *scope).stdout


def test_no_other_tenants_file_is_named_by_a_lone_step_a_joint_one_or_another_column(folder):
    source = '[sources.{0}]\npath = "{0}/*.csv"\nkind = "log"\nkey = ["id"]\ntenant = "{1}"\n'
    source += 'available = {{ column = "at" }}\ncolumns = {{ {1} = "text", id = "text", at = "date", v = "integer" }}\n'
    folder.configure(source.format("sales", "firm") + source.format("costs", "org"))
    folder.write(
        "models/net.sql", "SELECT firm, 'zq7' AS org, v - (SELECT sum(v::TINYINT) FROM costs) AS total FROM sales"
    )
    folder.write("sales/a.csv", f"firm,id,at,v\nus,1,{DAYS[0]},50")
    folder.write("costs/a.csv", f"org,id,at,v\nus,1,{DAYS[0]},5")
    folder.backfill()
    for row, effects in (f"{DAYS[0]},7", [-7]), (f"{DAYS[1]},999", None), (f"{DAYS[2]},9", [-7, -2]):
        folder.write(f"costs/zq7_{row}.csv", f"org,id,at,v\nzq7,1,{row}")
        folder.api.ingest()
        for options in (
            [{"where": {"firm": "us"}}, {"tenant": "us", "rows": 0}, {"tenant": "us", "where": {"org": "zq7"}}]
            if effects
            else ()
        ):
            bridge = folder.api.explain("net", LAST, **options)
            assert ([each.effects["total"] for each in bridge.steps], "zq7" in repr(bridge)) == (effects, False)


def test_exact_figures_stay_exact_whatever_an_edit_does_to_their_types(folder):
    folder.with_events(*DAILY)
    first = "SELECT sum(amount * 0.01) AS total, sum(amount)::BIGINT + 9007199254740962 AS Big FROM events"
    folder.write("models/totals.sql", first)
    folder.backfill()
    edit(folder, "models/totals.sql", "0.01", "0.0104")
    assert steps(folder) == [("edit", "totals", None, Decimal("0.0124"))]
    late(folder, "late.csv", "x,1,2026-01-02,2")
    assert "9,007,199,254,740,995" in folder.replay("explain", "totals", LAST).stdout
    edit(folder, "models/totals.sql", "Big", "big")
    effects = folder.json("explain", "totals", LAST)[0]["effects"]
    assert effects == {"total": "0.0124", "big": 9007199254740993, "Big_": -9007199254740993}


def test_a_sum_too_large_for_its_type_stops_no_run_and_no_report(folder):
    folder.with_events(*DAILY).write("models/totals.sql", f"SELECT id, {9 * 10**37}::DECIMAL(38, 0) AS v FROM events")
    folder.backfill()
    late(folder, "late.csv", LATE)
    assert "cannot be added up" in folder.replay("explain", "totals", LAST, status=1).stderr
    assert folder.api.backfill(LAST, details=True)[-1].causes == ["backdated_input"]
    folder.api.restate(all=True, reason="late")
    assert folder.api.report(folder.root / "report.html").is_file()


def test_a_column_gets_its_new_type_with_the_reread(folder):
    folder.with_events("007,1,2026-01-01,1", "8,1,2026-01-01,1")
    folder.write("models/totals.sql", "SELECT sum(length(id::VARCHAR)) AS total FROM events")
    folder.backfill()
    edit(folder, "replay.toml", 'id = "text"', 'id = "integer"')
    folder.api.ingest("events", reread=True)
    assert steps(folder) == [("reread", "events", None, -2)]


def test_a_table_without_a_key_shows_the_line_that_is_new_and_none_that_only_moved(folder):
    folder.configure(
        '[sources.fees]\npath = "fees.csv"\nkind = "dump"\navailable = "always"\ncolumns = { fee = "integer" }'
    )
    folder.write("models/totals.sql", "SELECT sum(fee) AS total FROM fees")
    folder.write("fees.csv", "fee\n10\n5000\n60\n7")
    folder.backfill()
    folder.write("fees.csv", "fee\n60\n10\n5000\n60")
    folder.api.ingest()
    (step,) = folder.api.explain("totals", LAST).steps
    assert [row[:2] for row in step.source_rows] == [(None, {"fee": 60}), ({"fee": 7}, None)]


def test_a_renamed_source_is_explained_by_its_old_name_too(published):
    late(published, "late.csv", LATE)
    file = published.root / "replay.toml"
    file.write_text(
        file.read_text().replace("sources.events", "sources.sales").replace("kind", 'renamed_from = "events"\nkind')
    )
    edit(published, "models/totals.sql", "events", "sales")
    published.api.ingest()
    assert steps(published, "events", "amount") == [("delivery", "sales", "data/late.csv", 100)]


def test_the_search_ends_soon_where_all_rows_matter_alike_and_finds_a_maximums_row(folder, monkeypatch):
    folder.with_events(*DAILY).write("models/highest.sql", "SELECT max(amount) AS amount FROM events")
    folder.backfill()
    late(folder, "late.csv", *(f"x{n:05},1,2026-01-02,{n // 100 + n * 37 % 100}" for n in range(20_000)))
    rounds, results = [], Leg.results
    monkeypatch.setattr(Leg, "results", lambda leg, points: rounds.append(len(points)) or results(leg, points))
    (step,) = folder.api.explain("totals", LAST).steps
    assert (len(step.source_rows), step.has_more_rows, len(rounds) <= 4) == (5, True, True)
    (step,) = folder.api.explain("highest", LAST).steps
    assert 298 in [row.after["amount"] for row in step.source_rows]


def test_no_erased_value_is_shown(folder):
    with_people(folder).backfill()
    deliver(folder, "late", f"{ANN},{LAST}T10:00,zq7@example.com,500", f"dee,{DAYS[0]}T10:00,dee@example.com,7")
    folder.api.ingest()
    folder.api.restate(all=True, reason="late")
    assert ANN in folder.replay("explain", "totals", LAST, "--versions", 1, 2).stdout
    erase(folder, {"id": ANN})
    (step,) = found = folder.json("explain", "totals", LAST, "--versions", 1, 2)
    assert (step["effects"], len(step["source_rows"])) == ({"total": 7}, 1)
    assert "zq7" not in json.dumps(found).lower()


def test_a_row_that_another_file_repeats_is_not_taken_away_by_a_revocation(published):
    late(published, "late.csv", LATE, "x,1,2026-01-02,7")
    late(published, "again.csv", LATE)
    published.api.revoke("events", published.root / "data/late.csv", reason="wrong")
    late(published, "back.csv", "x,1,2026-01-02,7", LATE)
    found = published.api.explain("totals", LAST).steps
    assert [(each.effects["total"], ids(each)) for each in found] == [(107, ["late", "x"]), (-7, ["x"]), (7, ["x"])]


def test_a_first_delivery_that_comes_late_has_its_rows(folder):
    folder.with_events().backfill(allow_gaps=True)
    late(folder, "late.csv", LATE)
    (step,) = folder.api.explain("totals", LAST).steps
    assert (step.effects, ids(step)) == ({"n": 1, "total": 100}, ["late"])


def test_what_the_first_release_restated_is_explained(folder):
    old = copy_project("format_1", folder)
    (step,) = old.api.explain("balance", DAYS[1], versions=(1, 2)).steps
    assert (step.cause, step.note, step.effects) == ("revocation", "another company's file", {"balance": -900})
    assert [(row.before["amount"], row.after) for row in step.source_rows] == [("900.00", None)]
