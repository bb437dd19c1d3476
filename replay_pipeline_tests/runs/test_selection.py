"""Selectors, `latest`, a range for `diff`, and the checks `not_null` and `warnings`."""

import pytest

from replay_pipeline.errors import ProjectError, UsageError
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, edit
from replay_pipeline_tests.support import statuses, tuples


@pytest.mark.parametrize(
    ("selectors", "assets"),
    [
        (["+stg_b"], "events stg_a stg_b"),
        (["stg_a+"], "mart stg_a stg_b"),
        (["+shop/stg_b+"], "events mart stg_a stg_b"),
        (["stg_*", "totals"], "stg_a stg_b totals"),
        (["*_b+"], "mart stg_b"),
    ],
)
def test_selectors(folder, selectors, assets):
    folder.with_events()
    for name, read in ("stg_a", "events"), ("stg_b", "stg_a"), ("mart", "stg_b"):
        folder.write(f"models/{name}.sql", f"FROM {read}")
    assert sorted(folder.api.graph().select(selectors)) == assets.split()
    with pytest.raises(UsageError, match=r"no source or model 'x\*'"):
        folder.api.graph().select([*selectors, "x*"])


def test_latest_is_the_newest_published_key(folder):
    folder.with_events(*DAILY)
    assert "there is no latest" in folder.replay("verify", "--from", "latest", status=2).stderr
    folder.backfill(end=DAYS[2]), folder.backfill(end=DAYS[3], select="events")
    assert folder.json("show", "totals", "latest") == [{"n": 3, "total": 7}]
    assert len(folder.api.asof("events", partition="latest")) == 4
    assert {each.partition for each in folder.api.verify("latest")} == {DAYS[3]}
    assert tuples(folder.api.status("latest", select="totals"), "partition") == [(DAYS[3],), (DAYS[4],)]
    assert {each.partition for each in folder.api.backfill("latest", "latest")} == {DAYS[3]}


def test_diff_takes_a_range(folder):
    folder.with_events(*DAILY, tables='[models.totals]\nkey = ["n"]').backfill()
    assert folder.json("diff", "totals") == []
    edit(folder, "models/totals.sql", "sum(amount)", "least(sum(amount), 5)")
    rows = folder.json("diff", "totals", "--from", DAYS[1], "--to", DAYS[3], status=1)
    assert [(row["_partition"], row["total"], row["total__was"]) for row in rows] == [(DAYS[2], 5, 7), (DAYS[3], 5, 15)]
    folder.deliver("late.csv", LATE), folder.api.ingest()
    folder.api.restate(all=True, reason="late")
    assert tuples(folder.api.diff("events", versions=(1, 2)).table, "_partition", "id") == [
        (day, "late") for day in DAYS[2:]
    ]
    assert "Give either" in folder.replay("diff", "totals", DAYS[0], "--to", DAYS[1], status=2).stderr


def test_not_null_stops_publication_and_a_warning_does_not(folder):
    settings = """
        [models.totals]
        not_null = ["total"]
        warnings.large = "FROM doubled WHERE total > 20"
        warnings.lost = "FROM broken"
        warnings.fell = "FROM previous.totals WHERE n > 9"
    """
    folder.with_events(*DAILY[1:], tables=settings)
    folder.write("models/doubled.sql", "SELECT total * 2 AS total FROM totals")
    folder.write("models/broken.sql", "SELECT error('no') AS n FROM events")
    done = folder.replay("backfill", "--direct", "--select", "totals", status=1)
    assert "the check not_null found 1 row, such as n = 0" in done.stderr
    assert (
        f"totals has a warning for {DAYS[3]}, {DAYS[4]}:\n  In {DAYS[4]}, the warning large found 1 row" in done.stderr
    )
    assert tuples(folder.api.status(select="totals"), "status") == [("missing",), *[("published",)] * 4]
    (outcome,) = folder.api.backfill(DAYS[4], select="totals")
    assert (statuses([outcome]), len(outcome.warnings)) == (["match"], 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('not_null = ["totl"]', "not_null names 'totl'.*\nDid you mean 'total'"),
        ('checks = { a = "FROM totals" }\nwarnings = { a = "FROM totals" }', "taken by another check"),
    ],
)
def test_bad_checks(folder, settings, message):
    with pytest.raises(ProjectError, match=message):
        folder.with_events(tables=f"[models.totals]\n{settings}").api.check()
