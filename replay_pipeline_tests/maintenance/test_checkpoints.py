"""A checkpoint spares reading, and never changes an answer."""

import pytest

from replay_pipeline import warehouse
from replay_pipeline.errors import DamageError
from replay_pipeline.store import Store, checkpoints
from replay_pipeline.store.history import Origin, Refusal, Seal
from replay_pipeline_tests.maintenance.helpers import ROWS, deliver, erase, traces, with_people
from replay_pipeline_tests.runs.helpers import DAYS, stored
from replay_pipeline_tests.support import Folder

HEADS, LOG, LEDGERS = ALL = [f"checkpoints/{each}.jsonl" for each in ("heads", "history/people/log", "ledger")]
FIRST_ENTRIES = [f"{each}/0000000001.json" for each in ("heads", "history/people/log", f"ledger/{DAYS[0]}")]


@pytest.fixture(scope="module", autouse=True)
def of_short_logs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "FEWEST", 2)
        yield


def published(folder):
    with_people(folder, ROWS[:3], end=DAYS[2]).backfill(select="least")
    return folder


@pytest.fixture(scope="module")
def compacted(tmp_path_factory):
    folder = published(Folder(tmp_path_factory.mktemp("compacted")))
    folder.api.compact()
    return folder


@pytest.fixture
def people(compacted, tmp_path):
    return compacted.copy(tmp_path)


def opened(folder):
    return Store.of(folder.api.config)


def records(store):
    ledgers = {key: each.entries for key, each in store.current_ledgers().items()}
    return store.heads.by_folder, store.log("people").entries, store.log("people").checksums, ledgers


def without_checkpoints(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "FEWEST", 1_000)
        return records(opened(folder))


def written(results):
    return [checkpoints.name_of(each.subject) for each in results if each.action == "checkpointed"]


def damaged(folder):
    return [each.file for each in folder.api.fsck().damage]


@pytest.mark.parametrize("on_s3", [False, True])
def test_compact_writes_them_and_commands_read_them_in_place_of_the_entries(folder, request, on_s3):
    published(folder.on(request.getfixturevalue("s3")) if on_s3 else folder)
    before = stored(folder)
    assert (written(folder.api.compact(dry_run=True)), stored(folder)) == (ALL, before)
    assert (written(folder.api.compact()), folder.api.compact(), damaged(folder)) == (ALL, [], [])
    expected = without_checkpoints(folder)
    for name in FIRST_ENTRIES:
        folder.store.write(name, b"rotten")
    with opened(folder).scratch() as scratch:
        assert records(opened(folder)) == records(scratch) == expected
    assert damaged(folder) == FIRST_ENTRIES
    with pytest.raises(DamageError, match="fails its checksum"):
        folder.api.compact()


def test_the_entries_after_them_are_read_and_amend_those_in_them(people):
    deliver(people, "more", f"ed,{DAYS[4]}T10:00,e,7"), people.api.ingest()
    before = warehouse.published(opened(people), ["least"])
    erase(people, {"id": "bob"})
    assert warehouse.published(opened(people), ["least"]) != before
    assert (records(opened(people)), damaged(people), traces(people, "bob@")) == (without_checkpoints(people), [], [])
    assert written(people.api.compact()) == ALL
    assert records(opened(people)) == without_checkpoints(people)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content.replace(b'"position":1', b'"position":7', 1),
        lambda content: b"\xff../..\0\n" + content,
        lambda content: content + content.splitlines(keepends=True)[-1],
    ],
    ids=["empty", "cut short", "edited", "prefixed", "longer than the log"],
)
def test_a_damaged_one_is_ignored_reported_and_rebuilt(people, spoil):
    expected, whole = records(opened(people)), stored(people)
    for name in ALL:
        people.store.write(name, spoil(people.store.read(name)))
    assert (records(opened(people)), damaged(people)) == (expected, ALL)
    assert (written(people.api.compact()), stored(people)) == (ALL, whole)


def test_those_of_another_store_are_ignored(compacted, folder):
    published(folder).api.compact()
    expected = records(opened(folder))
    for name in ALL:
        folder.store.write(name, compacted.store.read(name))
    folder.store.write("checkpoints/history/gone/log.jsonl", compacted.store.read(LOG))
    assert records(opened(folder)) == expected
    assert damaged(folder) == [HEADS, "checkpoints/history/gone/log.jsonl", LOG, LEDGERS]
    assert (written(folder.api.compact()), damaged(folder)) == (ALL, [])


def test_deleting_them_loses_nothing(people):
    expected = records(opened(people))
    for name in ALL:
        people.store.remove(name)
    assert (records(opened(people)), damaged(people), written(people.api.compact())) == (expected, [], ALL)


@pytest.mark.parametrize("name", FIRST_ENTRIES)
def test_they_hide_no_lost_entry(people, name):
    people.store.remove(name)
    with pytest.raises(DamageError, match=f"{name} is missing"):
        records(opened(people))


def test_a_scratch_layer_keeps_its_own_entries(people):
    def seal(store, key):
        log = store.log("people")
        assert log.append(Seal(at=log.stamp(), cutoffs={key: log.stamp()}))

    with opened(people).scratch() as scratch:
        seal(scratch, "scratch"), seal(opened(people), "real")
        assert written(people.api.compact()).count(LOG) == 1
        scratch.reopen()
        assert list(scratch.log("people").entries[-1].cutoffs) == ["scratch"]


def test_a_refusal_of_format_1_is_not_copied(people):
    log, origin = opened(people).log("people"), Origin(path="data/bad.csv", sha256="", size=0)
    assert log.append(Refusal(at=log.stamp(), origin=origin, problem="'Xy9' is not a number", listed=True))
    assert LOG in written(people.api.compact())
    expected = without_checkpoints(people)
    assert (b"Xy9" in people.store.read(LOG), damaged(people)) == (False, [])
    people.store.write(FIRST_ENTRIES[1], b"rotten")
    assert records(opened(people)) == expected


def test_short_logs_get_none(people, monkeypatch):
    monkeypatch.setattr(checkpoints, "FEWEST", 100)
    assert [(each.action, each.subject, each.count) for each in people.api.compact()] == [("deleted", "checkpoints", 3)]
