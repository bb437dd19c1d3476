"""Real histories, each with its own truth: CDC FluSight's dumps, and Flu MetroCast's log and snapshots."""

import csv
import random
import re
import shutil

import pytest

from replay_pipeline_tests.support import PUBLIC_DATA, needs_public_data, statuses, tuples

pytestmark = [needs_public_data, pytest.mark.slow]

ADMISSIONS = """
[sources.admissions]
path = "%s/*.csv"
kind = "dump"
key = ["location", "date"]
event_time = "date"
available = { filename = "%s" }
columns = { location = "text", date = "date", location_name = "text", value = "integer", weekly_rate = "float" }
"""
VISITS = """
[sources.visits]
path = "log.csv"
kind = "log"
key = ["location", "target", "target_end_date"]
available = { column = "as_of" }
on_conflict = "%s"
columns = { location = "text", target = "text", target_end_date = "date", observation = "float", as_of = "date" }
"""
METROCAST = PUBLIC_DATA / "metrocast"


def records(file):
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def number(cell):
    return None if cell == "NA" else float(cell)


def admissions(file):
    return sorted(
        (row["location"], row["date"], row["location_name"], number(row["value"]), number(row["weekly_rate"]))
        for row in records(file)
    )


def replayed(api, at):
    return [(location, str(day), *rest) for location, day, *rest in tuples(api.asof("admissions", at))]


def test_every_vintage_comes_back_exactly_whatever_the_order(folder):
    vintages = PUBLIC_DATA / "flusight" / "vintages"
    api = folder.configure(ADMISSIONS % (vintages, "%Y-%m-%d")).api
    files = random.Random(1).sample(sorted(vintages.iterdir()), 39)
    assert [api.ingest("admissions", file)[0].status for file in files] == ["stored"] * 39
    for file in files:
        assert replayed(api, file.stem[-10:]) == admissions(file), file.name


def test_the_truncated_and_the_mislabelled_commit_are_refused_and_the_others_replay(folder):
    commits = PUBLIC_DATA / "flusight" / "live_commits"
    api = folder.configure(ADMISSIONS % (commits, "%Y%m%dT%H%M%SZ"), start="2024-11-14", end="2024-11-28").api
    results = {result.file[-20:-4]: result for result in api.ingest()}
    truncated, mislabelled = results.pop("20241115T204835Z"), results.pop("20241127T170118Z")
    assert re.search(r"would retract 6,148 of the 6,148 rows.*may be truncated", truncated.error)
    assert re.search(r"line \d+: location 'US', date [\d-]+ is in this dump twice, with ", mislabelled.error)
    assert [result.status for result in results.values()] == ["stored"] * 7
    for time, result in results.items():
        assert replayed(api, time) == admissions(folder.root / result.file), time
    skipped = [outcome.partition for outcome in api.backfill() if outcome.status == "skipped"]
    assert skipped == [f"2024-11-{day}" for day in range(15, 20)]


def test_the_log_reproduces_the_snapshots_that_were_published_at_the_time(folder):
    shutil.copyfile(METROCAST / "time-series.csv", folder.root / "log.csv")
    assert 'on_conflict = "last"' in folder.configure(VISITS % "reject").api.ingest()[0].error
    api = folder.configure(VISITS % "last").api
    api.ingest()
    sizes = []
    for file in sorted((METROCAST / "truth").iterdir()):
        truth = {
            (row["location"], row["target"], row["target_end_date"]): float(row["observation"])
            for row in records(file)
            if row["target_end_date"] >= "2024-08-03"
        }
        rows = tuples(api.asof("visits", file.stem[-16:-8]))
        assert {(location, target, str(day)): value for location, target, day, value, _ in rows} == truth
        sizes.append(len(rows))
    assert sizes == [5852, 5929, 6006, 6083, 6160, 6237]


def test_the_publishers_backdating_is_detected(folder):
    shutil.copyfile(METROCAST / "mismatch" / "time-series_20251231T181924Z.csv", folder.root / "log.csv")
    outcomes = folder.configure(VISITS % "last", start="2025-12-27", end="2025-12-31").backfill()
    assert statuses(outcomes) == ["published"] * 5
    shutil.copyfile(METROCAST / "time-series.csv", folder.root / "log.csv")
    assert folder.api.ingest()[0].backdated == [outcome.partition for outcome in outcomes]
    assert [outcome.causes for outcome in folder.api.verify()] == [["backdated_input"]] * 5
    assert statuses(folder.api.verify(pinned=True)) == ["match"] * 5
