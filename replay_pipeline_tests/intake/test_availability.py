"""Availability from a file's name, a manifest and the command line."""

import pytest

from replay_pipeline.errors import UsageError
from replay_pipeline.project.times import format_time
from replay_pipeline_tests.intake.helpers import amounts, drop, gap_days, ingested, refusal, stock
from replay_pipeline_tests.support import tuples

MANIFEST = '{ manifest = "data/index.csv", file = "name", column = "published" }'


def times(folder):
    return [format_time(time) for (time,) in tuples(folder.api.deliveries("stock"), "time")]


@pytest.mark.parametrize(
    ("pattern", "name", "time"),
    [
        ("%Y-%m-%d", "stock_2026-01-02_v2.csv", "2026-01-02T22:59:59.999999Z"),
        ("%Y%m%d", "export7_20260102.csv", "2026-01-02T22:59:59.999999Z"),
        ("%Y/%m/%d", "2026/01/02/stock.csv", "2026-01-02T22:59:59.999999Z"),
        ("%Y-%m-%d", "2026-01-02/stock_2026-01-02.csv", "2026-01-02T22:59:59.999999Z"),
        ("%Y-%m", "2026-01.csv", "2026-01-31T22:59:59.999999Z"),
        ("%d%b%Y", "stock02Jan2026.csv", "2026-01-02T22:59:59.999999Z"),
        ("%b%Y", "stockJan2026.csv", "2026-01-31T22:59:59.999999Z"),
        ("%d %B %Y", "stock 2 January 2026.csv", "2026-01-02T22:59:59.999999Z"),
        ("%Y/%m/%d", "2026/1/12/stock.csv", "2026-01-12T22:59:59.999999Z"),
        ("%Y%m%dT%H%M", "20260102T0830.csv", "2026-01-02T07:30:00Z"),
        ("%Y%m%dT%H%M%SZ", "20260102T083000Z.csv", "2026-01-02T08:30:00Z"),
        ("%Y%m%dT%H%M%z", "20260102T0830-0500.csv", "2026-01-02T13:30:00Z"),
        ("to_%Y-%m-%d", "2026-01-01_to_2026-01-02.csv", "2026-01-02T22:59:59.999999Z"),
    ],
)
def test_a_time_is_found_anywhere_in_the_path(folder, pattern, name, time):
    stock(folder, available=f'{{ filename = "{pattern}" }}', path="data/**/*.csv", timezone="Europe/Oslo")
    drop(folder, name, "a,1")
    assert ingested(folder) == ["stored"]
    assert times(folder) == [time]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("latest.csv", "no valid time"),
        ("2026-02-30T0100.csv", "no valid time"),
        ("2026-01-01T0100_2026-01-02T0100.csv", "several times"),
        ("2026-03-29T0230.csv", "the clocks skip it"),
        ("2026-10-25T0230.csv", "ambiguous"),
        ("0001-01-01T0000.csv", "no valid time"),
    ],
)
def test_a_path_that_gives_no_one_time_is_refused(folder, name, message):
    drop(stock(folder, available='{ filename = "%Y-%m-%dT%H%M" }', timezone="Europe/Oslo"), name, "a,1")
    assert message in refusal(folder)


def test_a_manifest_dates_its_files_and_is_no_delivery_itself(folder):
    stock(folder, available=MANIFEST)
    drop(folder, "index.csv", "x.csv,2026-01-02", "data/y.csv,2026-01-01T08:00Z", header="name,published")
    for amount, name in enumerate("xyz"):
        drop(folder, f"{name}.csv", f"a,{amount}")
    assert "data/z.csv: data/index.csv gives it no time" in refusal(folder)
    assert [amounts(folder, at) for at in ("2026-01-02T23:00", 2)] == [{"a": 1}, {"a": 0}]
    drop(folder, "index.csv", "z.csv,2026-01-03", "z.csv,2026-01-04", header="name,published")
    assert "several times" in refusal(folder)
    drop(folder, "index.csv", "z.csv,2026-01-03", header="name,published")
    assert sorted(ingested(folder)) == ["stored", "unchanged", "unchanged"]
    assert gap_days(folder) == []


def test_a_manifest_that_cannot_be_read_is_named(folder):
    drop(stock(folder, available=MANIFEST), "x.csv", "a,1")
    assert "data/index.csv: there is no such file" in refusal(folder)
    drop(folder, "index.csv", "x.csv,soon", header="name,published")
    assert "data/index.csv, line 2" in refusal(folder)


@pytest.mark.parametrize("name", ["latest.csv", "2026-01-01.csv"])
def test_available_at_overrides_the_rule_and_is_remembered(folder, name):
    file = drop(stock(folder), name, "a,1")
    assert ingested(folder, "stock", file, available_at="2026-01-03") == ["stored"]
    assert ingested(folder) == ingested(folder, "stock", file, available_at="2026-01-03") == ["unchanged"]
    assert [amounts(folder, day) for day in (2, 3)] == [{}, {"a": 1}]


def test_available_at_overrides_a_column_and_is_remembered_through_a_refusal(folder):
    file = folder.with_events().deliver("a.csv", "a,1,2026-01-01,x")
    assert ingested(folder, "events", file, available_at="2026-01-03") == ["refused"]
    folder.deliver("a.csv", "a,1,2026-01-01,1", "b,1,,2")
    assert ingested(folder) == ["stored"]
    assert [amounts(folder, day, "events") for day in (2, 3)] == [{}, {"a": 1, "b": 2}]


def test_available_at_without_files_dates_only_what_is_new(folder):
    stock(folder, available='"receipt"')
    for day in (1, 2):
        drop(folder, f"{day}.csv", f"a,{day}")
        folder.api.ingest("stock", available_at=f"2026-01-0{day}T00:00")
    assert times(folder) == ["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"]


def test_available_at_without_files_leaves_a_revoked_file_alone(folder):
    drop(stock(folder), 1, "a,x")
    folder.api.ingest()
    folder.api.revoke("stock", "data/2026-01-01.csv", reason="broken")
    drop(folder, "latest.csv", "a,1")
    assert ingested(folder, "stock", available_at="2026-01-03") == ["revoked", "stored"]


def test_named_files_must_exist_and_may_lie_outside_the_glob(folder, tmp_path):
    stock(folder)
    with pytest.raises(UsageError, match="There is no file"):
        folder.api.ingest("stock", tmp_path / "missing.csv")
    (result,) = folder.api.ingest("stock", folder.write("../2026-01-01.csv", "id,amount\na,1"))
    assert (result.file, result.status) == ("../2026-01-01.csv", "stored")
