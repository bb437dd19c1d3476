"""One definition of backdating, for snapshots and joins alike."""

import os
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from replay_pipeline import duck
from replay_pipeline.store.history import Seal
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.declared_joins import DeclaredJoin, definition_of
from replay_pipeline_tests.intake.helpers import ingested, refusal
from replay_pipeline_tests.support import statuses, tuples

PROJECT = """
[sources.facts]
path = "facts/*.csv"
key = ["id"]
tenant = "shop"
%s
[sources.facts.columns]
shop = "text"
id = "text"
account = "text"
amount = "integer"
%s

[sources.loans]
path = "loans/*.csv"
kind = "log"
key = ["id"]
tenant = "shop"
available = { column = "known" }
retracted = "gone"
columns = { shop = "text", id = "text", account = "text", at = "timestamp", known = "timestamp", gone = "boolean" }

[joins.training]
decisions = "loans"
at = "at"
with = [{ source = "facts", on = ["account"], agg = ["sum:amount:12h"] }]
"""
LOG = 'kind = "log"\navailable = { column = "known" }\nretracted = "gone"\n', 'known = "timestamp"\ngone = "boolean"'
DUMP = 'kind = "dump"\navailable = { filename = "%Y-%m-%dT%H" }\nmax_vanish = 1\n', ""
DAY = "2026-01-01"


def facts(folder, name, *rows):
    return folder.write(f"facts/{name}.csv", "\n".join(["shop,id,account,amount,known,gone", *rows, ""]))


def loans(folder, name, *rows):
    return folder.write(f"loans/{name}.csv", "\n".join(["shop,id,account,at,known,gone", *rows, ""]))


def a_decision_at_noon(folder, policy="accept"):
    """The fact is 100 from 09:00 and 300 from 20:00."""
    folder.configure(PROJECT % (f'{LOG[0]}on_backdated = "{policy}"', LOG[1]), end="2026-01-02", tenants=["eu"])
    facts(folder, "first", f"eu,f,anna,100,{DAY}T09:00,false", f"eu,f,anna,300,{DAY}T20:00,false")
    loans(folder, "first", f"eu,1,anna,{DAY}T12:00,{DAY}T12:00,false")
    return folder


def late(folder, hour=10, shop="eu"):
    return facts(folder, f"late_{shop}_{hour}", f"{shop},f,anna,200,{DAY}T{hour}:00,false")


def answer(folder):
    return tuples(folder.api.show("training", DAY), "facts_amount")


@pytest.mark.slow
def test_a_fact_between_two_cutoffs_is_rejected_until_it_is_accepted_and_restated(folder):
    a_decision_at_noon(folder, "reject").backfill()
    late(folder)
    assert f"it would change the published partition {DAY}, in the answers of training." in refusal(folder)
    assert set(statuses(folder.api.verify())) == {"match"}
    (stored,) = [each for each in a_decision_at_noon(folder).api.ingest() if each.status == "stored"]
    assert (stored.backdated, stored.note) == ([DAY], f"It changes the answers of training for {DAY}.")
    history = folder.api.store().history("facts")
    assert [len(history.backdating(DAY, 0, join)) for join in (None, "training", "other")] == [0, 1, 0]
    assert tuples(folder.api.status(DAY, DAY), "asset", "status") == [
        ("facts", "published"),
        ("loans", "published"),
        ("training", "backdated"),
    ]
    folder.api.restate(all=True, reason="late")
    assert answer(folder) == [(200,)]


@pytest.mark.slow
def test_a_fact_between_two_cutoffs_is_deferred(folder):
    a_decision_at_noon(folder, "defer").backfill()
    late(folder)
    assert ingested(folder, "facts") == ["unchanged", "deferred"]
    assert set(statuses(folder.api.verify())) == {"match"}


@pytest.mark.slow
def test_what_changes_nothing_published_is_not_backdated(folder):
    a_decision_at_noon(folder, "reject").backfill(select=["facts", "loans"])
    late(folder, 14)
    assert ingested(folder, "facts") == ["unchanged", "stored"]
    folder.backfill()
    late(folder, 13)
    late(folder, 11, "us")
    assert ingested(folder, "facts") == ["unchanged", "stored", "unchanged", "stored"]
    assert set(statuses(folder.api.verify())) == {"match"}


@pytest.mark.slow
def test_a_join_that_is_published_after_its_sources_has_the_facts_that_came_between(folder):
    a_decision_at_noon(folder, "reject").backfill(select=["facts", "loans"])
    late(folder)
    folder.backfill()
    assert answer(folder) == [(200,)]


@pytest.mark.slow
def test_a_join_counts_from_its_seal(folder):
    a_decision_at_noon(folder, "reject").backfill(select=["facts", "loans"])
    store, join = folder.api.store(), folder.api.graph().models["training"]
    store.blobs.put(join.definition, join.text.encode())
    log, cutoffs = store.log("facts"), {DAY: store.history("facts").cutoffs[DAY]}
    assert log.append(Seal(at=log.stamp(), cutoffs=cutoffs, tenants=["eu"], joins={"training": join.definition}))
    late(folder)
    assert "in the answers of training" in refusal(folder)


@pytest.mark.slow
def test_a_published_join_counts_after_it_and_its_decisions_have_left_the_project(folder):
    a_decision_at_noon(folder).backfill()
    folder.write("replay.toml", (folder.root / "replay.toml").read_text().partition("[sources.loans]")[0])
    late(folder, 10)
    late(folder, 13)
    assert [each.backdated for each in folder.api.ingest()] == [[], [DAY], []]


def test_a_sealed_partition_keeps_its_cutoff_where_the_calendar_has_moved(folder):
    a_decision_at_noon(folder)
    loans(folder, "night", "eu,2,anna,2026-01-02T00:30,2026-01-02T00:30,false")
    api = folder.api
    api.ingest()
    config, store = api.config, api.store()
    cutoffs = [config.calendar.partition(key).cutoff + timedelta(hours=1) for key in (DAY, "2026-01-02")]
    sealed = dict(zip((DAY, "2026-01-02"), cutoffs, strict=True))
    sources = {
        name: replace(RowVersions.of(store.blobs, store.history(name), source.snapshot_columns, None), sealed=sealed)
        for name, source in config.sources.items()
    }
    with duck.connect() as db:
        join = DeclaredJoin.parse(definition_of(config, "training"), config.calendar)
        assert [sorted(join.answers(db, sources, [each])[0]["id"].to_pylist()) for each in cutoffs] == [["1", "2"], []]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seed"), [(LOG, 1), (DUMP, 3)], ids=["log", "dump"])
def test_a_commit_is_backdated_exactly_where_rerunning_everything_shows_a_change(folder, kind, seed):
    chance = random.Random(seed)
    folder.configure(PROJECT % kind, end="2026-01-03", tenants=["eu"])
    hours = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(80)]
    unused, files = chance.sample(hours, len(hours)), []

    def start(key):
        return f"{chance.choice(['eu', 'eu', 'eu', 'us'])},{key},{chance.choice('aab')}"

    def deliver(source, size):
        time, gone = unused.pop(), chance.random() < 0.2 and size == 1
        if source == "loans":
            known = time if files else hours[0]
            rows = [f"{start(key)},{chance.choice(hours)},{known},{gone}" for key in chance.sample(range(12), size)]
            file = loans(folder, f"{time:%d%H}", *rows)
        elif kind is LOG:
            file = facts(folder, f"{time:%d%H}", f"{start(chance.choice('ffg'))},{chance.randrange(3)},{time},{gone}")
        else:
            rows = [f"{start(key)},{chance.randrange(3)}" for key in "fg" if chance.random() < 0.8]
            file = folder.write(f"facts/{time:%Y-%m-%dT%H}.csv", "\n".join(["shop,id,account,amount", *rows, ""]))
        files.append((source, file))

    def digests():
        return {(each.asset, each.partition): each.digest for each in folder.api.verify(workers=1)}

    deliver("loans", 12)
    for _ in range(10):
        deliver("facts", 1)
    assert set(statuses(folder.backfill(workers=1))) == {"published"}
    before, only_joins = digests(), 0
    for step in range(12):
        if step >= 5 and only_joins and "REPLAY_TEST_SEEDS" not in os.environ:
            break
        if chance.random() < 0.3:
            source, file = files.pop(chance.randrange(1, len(files)))
            told = folder.api.revoke(source, file, reason="wrong").backdated
        else:
            deliver(source := chance.choice(["facts", "facts", "loans"]), 1)
            (told,) = [each.backdated for each in folder.api.ingest(source) if each.status == "stored"]
        after, history = digests(), folder.api.store().history(source)
        changed = {place for place in before if before[place] != after[place]}
        snapshots, joins = ({key for asset, key in changed if asset == name} for name in (source, "training"))
        assert told == sorted(snapshots | joins)
        assert {key for key in history.sealed if history.backdating(key, history.pin - 1)} == snapshots
        assert set((history.changes[-1].backdated_joins or {}).get("training", ())) == joins
        before, only_joins = after, only_joins + len(joins - snapshots)
    assert only_joins
