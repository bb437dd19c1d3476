"""A shortcut that is broken on purpose is found by the sample, and nothing from it is published or counted."""

from dataclasses import replace

import pytest

from replay_pipeline.compute import one_pass
from replay_pipeline.compute.sample import Sample
from replay_pipeline.runs.execution import engine
from replay_pipeline.runs.outcomes import warnings_of
from replay_pipeline.sql.passes.windows import Window
from replay_pipeline.timeline.as_of import ValidityIntervals
from replay_pipeline_tests.runs.helpers import shown
from replay_pipeline_tests.support import statuses

pytestmark = pytest.mark.breaks_a_shortcut
DAYS = [f"2026-01-0{day}" for day in range(1, 10)]
ROWS = [f"e{n // 2},{n},{day}T10:00,{n}" for n, day in enumerate(DAYS)]
TOTALS = [0, 1, 3, 4, 8, 9, 15, 16, 24]
LATERAL = "SELECT sum(amount) AS total FROM events, unnest([amount]) WHERE available_at <= $as_of"


def with_totals(folder, sql):
    folder.with_events(*ROWS, end=DAYS[-1]).write("models/totals.sql", sql)
    if "copied" in sql:
        folder.write("models/copied.sql", "SELECT COLUMNS(*) FROM events")


def never_ending(patch):
    numbered = ValidityIntervals.numbered
    patch.setattr(
        ValidityIntervals, "numbered", lambda *own: replace(found := numbered(*own), known_to=found.known_to * 0 + 9)
    )


def without_odd_rows(patch):
    scan = one_pass.OnePass._at_least

    def broken(self, step, needed):
        query = scan(self, step, needed)
        return f"FROM ({query}) WHERE _known_from % 3 = 1" if isinstance(step, one_pass.r.Scan) else query

    patch.setattr(one_pass.OnePass, "_at_least", broken)


def shut_window(patch):
    patch.setattr(Window, "condition", lambda *arguments, **options: "false")


BROKEN = [
    (never_ending, "events", "SELECT sum(amount) AS total FROM events"),
    (without_odd_rows, "totals", "SELECT sum(amount) AS total FROM events"),
    (shut_window, "totals", LATERAL),
    (shut_window, "totals", LATERAL.replace("events,", "copied,")),
    (shut_window, "totals", f"{LATERAL} AND NOT EXISTS (FROM previous.copied WHERE amount < 0)"),
]


@pytest.mark.parametrize(("breaking", "asset", "sql"), BROKEN)
def test_the_run_says_so_and_publishes_the_plain_rows(folder, monkeypatch, breaking, asset, sql):
    with_totals(folder, sql)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "_BATCH", 2)
        breaking(patch)
        (said,) = warnings_of(folder.backfill())
        assert said.startswith(f"{asset} has a warning: a shortcut gave other rows than the plain way")
        assert (set(statuses(plain := folder.api.verify(plain=True))), warnings_of(plain)) == ({"match"}, [])
    assert shown(folder, "totals", "total", DAYS) == TOTALS


@pytest.mark.parametrize(("breaking", "asset", "sql"), BROKEN)
def test_what_a_fault_published_unseen_is_a_mismatch_although_the_shortcut_repeats_it(
    folder, monkeypatch, breaking, asset, sql
):
    with_totals(folder, sql)
    breaking(monkeypatch)
    with monkeypatch.context() as unseen:
        unseen.setattr(Sample, "agrees", lambda *arguments: True)
        folder.backfill()
        assert set(statuses(folder.api.verify())) == {"match"}
        assert statuses(folder.api.verify(plain=True), asset)[-1] == "mismatch"
    assert statuses(folder.api.verify(), asset)[-1] == "mismatch"


def test_the_sample_has_the_newest_cutoff_and_one_that_varies():
    found = {tuple(Sample([1, 2, 3, 4]).cutoffs) for _ in range(200)}
    assert found == {(4, 1), (4, 2), (4, 3)}
