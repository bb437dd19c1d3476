"""Each command on a project with several calendars."""

import duckdb
import pytest

from replay_pipeline import Project
from replay_pipeline_tests.calendars.helpers import CLOSE, CLOSES, DAYS, LATE, SETTLED, by_status, closes, with_close
from replay_pipeline_tests.maintenance.helpers import ANN, erase, traces
from replay_pipeline_tests.runs.helpers import causes, edit, from_warehouse, stored
from replay_pipeline_tests.support import statuses, tuples

EXPORT = '[exports.out]\nselect = ["daily", "rollup"]\nto = "out"\n'
YEAR = '[calendars.year]\ncadence = "0 0 1,7 * *"\n[models.annual]\ncalendars = ["year"]\n'
ANNUAL = """
    import replay_pipeline

    @replay_pipeline.model
    def annual(run):
        closes = run.calendar("close", "rollup")
        assert [str(each.date()) for each in closes["_window_start"]] == list(closes["_partition"])
        return closes[["total"]].sum().to_frame().T.assign(key=run.partition)
"""


@pytest.fixture
def late(folder):
    """All is published, and then a row of the second day arrives."""
    with_close(folder, SETTLED + EXPORT).backfill()
    folder.deliver("late.csv", LATE)
    (folder.ingested,) = (each for each in folder.api.ingest() if each.backdated)
    return folder


def test_adding_a_calendar_is_a_feature_and_changes_nothing_that_is_there(folder):
    edit(with_close(folder, EXPORT.replace(', "rollup"', "")), "replay.toml", CLOSE, "")
    rollup = (folder.root / "models/rollup.sql").rename(folder.root / "rollup.sql")
    folder.backfill(), folder.api.export()
    before, views = stored(folder), from_warehouse(folder, "SELECT sql FROM duckdb_views() WHERE NOT internal")
    assert "features/calendars" not in before
    assert "calendar" not in Project.load(folder.root).status()
    edit(folder, "replay.toml", "[exports", f"{CLOSE}[exports")
    rollup.rename(folder.root / "models/rollup.sql")
    outcomes = folder.backfill()
    assert (set(statuses(outcomes, "daily")), closes(folder)) == ({"match"}, [(7, 1), (56, 1)])
    assert {"features/calendars": b"", **before}.items() <= stored(folder).items()
    assert set(views) < set(from_warehouse(folder, "SELECT sql FROM duckdb_views() WHERE NOT internal"))
    assert [each.status for each in folder.api.export()] == ["unchanged"]


def test_a_close_publishes_only_what_it_lacks_through_every_calendar_between(folder):
    with_close(folder, YEAR).write("models/annual.py", ANNUAL)
    folder.backfill(DAYS[1], DAYS[1])
    outcomes = folder.backfill(calendar="year")
    assert (set(statuses(outcomes)), list(by_status(outcomes, "daily"))) == ({"published"}, [DAYS[0], *DAYS[2:]])
    assert tuples(folder.api.show("annual", "year.latest")) == [(63, DAYS[0])]
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    assert by_status(folder.api.restate(DAYS[1], DAYS[1], reason="late"), "annual") == {"year.2026-01-01": "restated"}
    assert tuples(folder.api.show("annual", "year.latest")) == [(163, DAYS[0])]
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}


def test_a_day_that_fails_holds_up_the_closes_that_read_it_and_is_told_once(folder):
    edit(with_close(folder), "models/daily.sql", "sum(amount)", "if(day($as_of) = 5, error('bad'), sum(amount))")
    for run in lambda: folder.backfill(), lambda: folder.api.launch()[1]:
        stopped = [(each.partition, each.status) for each in run() if not each.built]
        assert stopped == [(DAYS[4], "failed"), (CLOSES[1], "skipped")]


def test_a_late_delivery_is_named_on_each_calendar_and_a_restatement_carries(late):
    assert all(each in late.ingested.warning for each in (f"{DAYS[5]}, and {DAYS[0]}, ", f"{DAYS[5]} of settled."))
    assert set(late.ingested.backdated) == {*DAYS[1:], *(f"settled.{day}" for day in DAYS)}
    dry = late.api.restate(DAYS[1], DAYS[1], reason="late", dry_run=True)
    assert closes(late) == [(7, 1), (56, 1)]
    outcomes = late.api.restate(DAYS[1], DAYS[1], reason="late")
    assert by_status(outcomes, "rollup") == by_status(dry, "rollup") == {CLOSES[0]: "restated", CLOSES[1]: "match"}
    assert "base.daily, which was restated for 2026-01-02" in outcomes[-2].explanation[0]
    assert closes(late) == [(107, 2), (56, 1)]
    assert late.api.status(calendar="close")["status"].to_pylist() == ["published"] * 2
    assert causes(late.api.verify(DAYS[1], DAYS[1], calendar="settled"), "daily") == [["backdated_input"]]
    assert set(statuses(late.api.verify(pinned=True))) == {"match"}


def test_a_restatement_stops_at_an_acknowledged_close_until_that_is_restated_itself(late):
    assert statuses(late.api.acknowledge(CLOSES[0], CLOSES[0], reason="filed")) == ["acknowledged"]
    done = late.replay("restate", "--select", "daily", "--reason", "late")
    assert f"rollup has a warning for {CLOSES[0]}: it is acknowledged" in done.stderr
    assert closes(late) == [(7, 1), (56, 1)]
    assert late.api.status(calendar="close")["status"].to_pylist() == ["backdated", "published"]
    late.api.acknowledge(CLOSES[0], CLOSES[0], reason="still filed")
    assert statuses(late.api.verify(calendar="close")) == ["acknowledged", "match"]
    late.api.restate(CLOSES[0], CLOSES[0], reason="reopened")
    assert closes(late) == [(107, 2), (56, 1)]


def test_a_close_can_be_kept_through_an_edit_to_its_days(folder):
    with_close(folder).backfill()
    edit(folder, "models/daily.sql", "sum(amount)", "2 * sum(amount)")
    folder.api.acknowledge(CLOSES[0], CLOSES[0], reason="filed")
    folder.api.restate(DAYS[0], reason="edit")
    assert closes(folder) == [(7, 1), (112, 2)]


@pytest.mark.usefixtures("change_files")
def test_calendars_share_stored_rows_and_each_goes_on_from_them(folder):
    with_close(folder, '[models.copied]\ncalendars = ["base", "close"]\n', end=DAYS[2])
    folder.write("models/copied.sql", "SELECT id, amount FROM events")
    folder.backfill()
    store = folder.api.store()
    assert store.ledger(CLOSES[0]).latest()["copied"].storage == store.ledger(DAYS[2]).latest()["copied"].storage
    edit(folder, "replay.toml", DAYS[2], DAYS[5])
    folder.backfill(calendar="close"), folder.backfill()
    sums = "SELECT sum(amount) FROM close.copied GROUP BY _partition ORDER BY 1"
    assert (from_warehouse(folder, sums), folder.api.fsck().damage) == ([(7,), (63,)], [])


def test_rows_name_their_calendar_and_the_warehouse_and_exports_name_its_models(late):
    rows = late.json("status", "--select", "daily")
    assert {(row["calendar"], row["partition"]) for row in rows} == {(c, d) for c in ("base", "settled") for d in DAYS}
    assert all(row["not_exported"] == ["out"] for row in rows)
    exported = Project.load(late.root).export()
    assert sorted(zip(exported.calendar, exported.model, strict=True)) == [
        ("base", "daily"),
        ("close", "rollup"),
        ("settled", "daily"),
    ]
    assert not any(late.api.status()["not_exported"].to_pylist())
    files = duckdb.sql(f"FROM '{late.root}/out/close_rollup/*.parquet' ORDER BY ALL").fetchall()
    assert files == from_warehouse(late, "FROM close.rollup ORDER BY ALL") == [(7, DAYS[0], 1), (56, DAYS[3], 1)]
    assert from_warehouse(late, "FROM latest_close.rollup") == files[1:]
    assert tuples(late.api.query("FROM latest_close.rollup", published=True)) == files[1:]
    assert {*tuples(late.api.diff("daily").table, "calendar", "_partition")} == {
        ("base", DAYS[1]),
        ("settled", DAYS[1]),
    }
    assert len(late.api.asof("events", partition=DAYS[0], calendar="settled")) == 2
    page = late.api.report(late.root / "report.html", hindsight=True).read_text()
    assert all(text in page for text in ("Partitions of close", "Partitions of settled", "6 partitions of settled"))


def test_a_plan_follows_an_edit_into_other_calendars_as_a_restatement_does(folder):
    with_close(folder, SETTLED).backfill()
    edit(folder, "models/daily.sql", "sum(amount)", "sum(amount) + (day($partition_date) = 5)::INT")
    folder.write("models/more.sql", "SELECT 1 AS total FROM events LIMIT 1")
    folder.write("models/counted.sql", "SELECT count(*) AS total FROM base.more")
    edit(folder, "replay.toml", "[models.rollup]", '[models.counted]\ncalendars = ["close"]\n[models.rollup]')
    changes = {each.asset: (each.change, each.first, each.last) for each in folder.api.plan().notable}
    assert changes == {
        **dict.fromkeys(["daily", "settled.daily"], ("changed", DAYS[4], DAYS[4])),
        "close.rollup": ("changed", DAYS[3], DAYS[3]),
        "more": ("new", DAYS[0], DAYS[5]),
        "close.counted": ("new", DAYS[0], DAYS[3]),
    }
    assert [each.asset for each in folder.api.plan(calendar="close").notable] == ["close.counted"]
    assert [each.asset for each in folder.api.plan(DAYS[4], DAYS[4], "daily").notable] == [
        "daily",
        "more",
        "close.rollup",
    ]
    folder.api.restate(all=True, reason="edit")
    assert closes(folder) == [(7, 1), (57, 2)]


@pytest.mark.filterwarnings("ignore:Rows that are not kept")
@pytest.mark.usefixtures("change_files")
def test_an_erasure_reaches_closes_and_exports_also_where_rows_are_not_kept(folder):
    with_close(folder, SETTLED + 'keep = "1d"\n' + EXPORT).deliver("ann.csv", f"{ANN},1,{DAYS[1]}T09:00,1000")
    edit(folder, "models/daily.sql", "AS total", "AS total, min(id) AS first")
    edit(folder, "models/rollup.sql", "AS total", "AS total, min(first) AS first")
    folder.backfill(), folder.api.export()
    assert [(each.subject, each.count) for each in folder.api.compact() if each.action == "dropped"] == [("daily", 8)]
    assert set(statuses(folder.api.verify())) == {"match"}
    assert any("close_rollup" in each for each in traces(folder))
    assert erase(folder, {"id": ANN}, "events").succeeded
    assert (closes(folder), traces(folder), folder.api.fsck().damage) == ([(7, 1), (56, 1)], [], [])
    assert set(statuses(folder.api.verify())) == {"match"}


def test_a_model_that_leaves_a_calendar_is_removed_there_alone(folder):
    with_close(folder, SETTLED).backfill()
    edit(folder, "replay.toml", ', "settled"]', "]")
    with pytest.warns(UserWarning, match="is no longer on that calendar.*acknowledge --calendar settled --select"):
        assert set(statuses(folder.backfill())) == {"match"}
    assert set(folder.api.status(calendar="settled")["status"].to_pylist()) == {"removed"}
    folder.api.acknowledge(select=["daily", "events"], calendar="settled", reason="not needed")
    assert set(folder.api.status()["status"].to_pylist()) == {"published"}


def test_unit_tests_are_drafted_and_written_for_a_close(folder):
    with_close(folder).backfill()
    assert 'calendar = "close"' in folder.api.create_test("rollup", DAYS[3], calendar="close").read_text()
    test = '[[test]]\nmodel = "rollup"\npartition = 2026-01-04\nexpect = "total\\n{}"\n'
    test += 'given.base.daily = "total,_window_start\\n1,2026-01-03\\n2,2026-01-04\\n"\n'
    folder.write("tests/written.toml", test.format(2) + test.format(3))
    assert [each.status for each in folder.api.test()] == ["passed", "passed", "failed"]
    assert [each.status for each in folder.api.probe(calendar="close")] == ["stable"]
