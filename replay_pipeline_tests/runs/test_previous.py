"""`previous.NAME` and `past.NAME`."""

import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline.store.files import LocalFiles
from replay_pipeline_tests.runs.helpers import (
    BALANCE,
    DAILY,
    DAYS,
    LATE,
    at_progress,
    causes,
    edit,
    shown,
    with_balance,
)
from replay_pipeline_tests.support import Folder, statuses, tuples

PYTHON = """
    import pandas as pd
    import replay_pipeline

    @replay_pipeline.model
    def looking(run):
        earlier = run.%s("%s")
        return pd.DataFrame({"value": [int(earlier["%s"].sum())]})
"""


@pytest.mark.slow
@pytest.mark.parametrize("language", ["sql", "py"])
@pytest.mark.parametrize(
    ("reach", "asset", "column", "expected"),
    [
        ("previous", "totals", "total", [0, 1, 3, 7, 15]),
        ("past", "totals", "total", [0, 1, 4, 11, 26]),
        ("previous", "events", "amount", [0, 1, 3, 7, 15]),
        ("past", "events", "amount", [0, 1, 4, 11, 26]),
    ],
)
def test_a_backfill_from_the_middle_publishes_what_it_reads(folder, language, reach, asset, column, expected):
    folder.with_events(*DAILY)
    sql = f"SELECT coalesce(sum({column}), 0) AS value FROM {reach}.{asset}"
    folder.write(f"models/looking.{language}", sql if language == "sql" else PYTHON % (reach, asset, column))
    outcomes = folder.backfill(DAYS[3], DAYS[3], "looking")
    assert [each.partition for each in outcomes if each.asset == asset] == (DAYS[:3] if reach == "past" else DAYS[2:3])
    assert statuses(folder.backfill(), "looking") == ["published"] * 3 + ["match", "published"]
    assert shown(folder, "looking", "value") == expected
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}


@pytest.mark.parametrize("language", ["sql", "py"])
@pytest.mark.parametrize(("reach", "expected"), [("previous", [1, 2, 3, 4, 5]), ("past", [1, 2, 4, 8, 16])])
def test_a_model_reads_its_own_past(folder, language, reach, expected):
    folder.with_events(*DAILY, tables='[models.looking.columns]\nvalue = "integer"')
    sql = f"SELECT coalesce(sum(value), 0) + 1 AS value FROM {reach}.looking"
    python = (PYTHON % (reach, "looking", "value")).replace(".sum())", ".sum()) + 1")
    folder.write(f"models/looking.{language}", sql if language == "sql" else python)
    assert statuses(folder.backfill(DAYS[4], DAYS[4], "looking")) == ["published"] * 5
    assert shown(folder, "looking", "value") == expected


def test_past_labels_its_rows(folder):
    folder.with_events(*DAILY).write("models/scored.sql", "SELECT _partition AS day, total FROM past.totals")
    folder.backfill()
    assert tuples(folder.api.show("scored", DAYS[0])) == []
    assert tuples(folder.api.show("scored", DAYS[2])) == [(DAYS[0], 1), (DAYS[1], 3)]


def test_reading_ones_own_past_needs_declared_columns(folder):
    folder.with_events(*DAILY).write("models/balance.sql", BALANCE)
    with pytest.raises(ProjectError, match=r"Declare them under \[models.balance.columns\]"):
        folder.backfill()


def test_a_failed_day_holds_up_the_days_that_are_carried_from_it(folder):
    with_balance(folder, *DAILY)
    edit(folder, "models/balance.sql", "sum(amount)", "sum(if(amount = 4, error('four'), amount))")
    outcomes = folder.backfill()
    assert statuses(outcomes, "balance") == ["published", "published", "failed", "skipped", "skipped"]
    assert statuses(outcomes, "totals") == ["published"] * 5
    folder.write("models/balance.sql", BALANCE)
    assert statuses(folder.backfill(DAYS[4]), "balance") == ["published"] * 3
    assert shown(folder, "balance", "balance") == [1, 3, 7, 15, 31]


def test_a_rerun_reads_the_published_past(folder):
    with_balance(folder, *DAILY).backfill()
    folder.deliver("late.csv", LATE)
    assert causes(folder.backfill(), "balance") == [[], [], ["backdated_input"], [], []]


@pytest.mark.slow
def test_the_loser_of_a_race_goes_on_from_the_winners_version(folder):
    api = with_balance(folder, *DAILY).api
    api.ingest()

    def other_code_wins():
        edit(folder, "models/balance.sql", "sum(amount)", "sum(amount * 100)")
        folder.backfill(None, DAYS[1])

    outcomes = at_progress(api, 5, other_code_wins).backfill()
    assert statuses(outcomes, "balance") == ["mismatch"] * 2 + ["published"] * 3
    assert shown(folder, "balance", "balance") == [100, 300, 304, 312, 328]


def test_recorded_sql_reads_the_past_with_the_columns_that_it_had(folder):
    folder.with_events(*DAILY).write("models/before.sql", "FROM previous.totals")
    folder.backfill()
    forward = "".join(f'[models.{name}]\napplies_from = "{DAYS[4]}"\n' for name in ("totals", "before"))
    folder.with_events(tables=forward)
    edit(folder, "models/totals.sql", "AS n,", "AS n, 1 AS one,")
    assert set(statuses(folder.api.verify(None, DAYS[3]))) == {"match"}


@pytest.mark.slow
def test_previous_reads_the_store_in_proportion_to_the_partitions(tmp_path, monkeypatch):
    reads, read = [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda files, name: reads.append(name) or read(files, name))
    counts = []
    for end in ("2026-01-20", "2026-03-21"):
        with_balance(Folder(tmp_path / end), *DAILY, end=end).backfill(end, end, "balance")
        counts.append(len(reads) - sum(counts))
    assert counts[1] <= 4.4 * counts[0]


@pytest.mark.filterwarnings("ignore:Taken as given")
def test_a_float_sum_has_one_answer_where_the_sql_reads_the_partitions_label(folder):
    folder.with_events("a,1,2026-01-01,1", end="2026-01-11").write(
        "models/tenth.sql", "SELECT amount / 10 AS a FROM events"
    )
    folder.write("models/rolled.sql", "SELECT sum(a) AS total FROM past.tenth WHERE _partition >= '2026'")
    folder.backfill()
    assert shown(folder, "rolled", "total", ["2026-01-11"]) == [1.0]  # added in turn, they give 0.9999999999999999
    folder.api.evidence("rolled", "2026-01-11", folder.root / "evidence")
    assert (folder.root / "evidence/sql/rolled.run.sql").is_file()
