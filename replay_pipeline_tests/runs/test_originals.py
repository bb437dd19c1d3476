"""Values from outside a project against their baseline_log, without Dagster."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from threading import Barrier

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replay_pipeline.compute.sandbox import open_sandbox
from replay_pipeline.errors import BuildError, UsageError
from replay_pipeline.runs.accept_baseline import accept
from replay_pipeline.runs.baselines import Seen, Subject, check
from replay_pipeline.runs.fsck import fsck
from replay_pipeline.store import Store
from replay_pipeline.store.baselines import baseline_log
from replay_pipeline.store.files import LocalFiles

BASE = pd.DataFrame({"id": [1, 2], "name": ["a", None]})
OTHER = BASE.assign(name=["a", "b"])
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def frame(values, dtype=None, **options):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype, **options)})


def table(values, kind=None):
    return pa.table({"x": pa.array(values, kind)})


@pytest.fixture(scope="module")
def sandbox():
    with open_sandbox("UTC") as sandbox:
        yield sandbox


class Books:
    def __init__(self, root, sandbox):
        self.root = root
        self.sandbox = sandbox

    @property
    def store(self):
        return Store(LocalFiles(self.root))

    def see(self, value, code=None, *, partition="p", asset=("orders",), version=0, **options):
        return check(self.store, self.sandbox, Subject(asset, **options), Seen(partition, value, code, version))

    def accept(self, partitions=("p",), reason="Why not.", **options):
        return list(accept(self.store, ["orders"], partitions, reason, **options))

    def versions(self):
        return baseline_log(self.store.files, ["orders"], "p").versions()


@pytest.fixture
def books(tmp_path, sandbox):
    return Books(tmp_path / "store", sandbox)


SAME = {
    "row order": (BASE, BASE.iloc[::-1]),
    "column order": (BASE, BASE[["name", "id"]]),
    "row numbers": (BASE, BASE.set_axis([7, 3])),
    "row numbers in Arrow": (BASE, pa.table(BASE.set_axis(pd.Index([7, 3]).astype("int32")))),
    "index or column": (BASE, BASE.set_index("id")),
    "pandas or Arrow": (BASE, pa.table({"name": ["a", None], "id": pa.array([1, 2], pa.int8())})),
    "a stream": (BASE, duckdb.connect().sql("FROM (VALUES (1, 'a'), (2, NULL)) AS t(id, name)")),
    "categories": (frame(["a", "b"]), frame(["b", "a"], pd.CategoricalDtype(["z", "b", "a"]))),
    "a dictionary": (table(["a", "b"]), pa.table({"x": pa.array(["b", "a"]).dictionary_encode()})),
    "missing in pandas": (frame([1.5, np.nan]), frame([1.5, None], "Float64")),
    "units and zones": (frame([NOON]), table([NOON], pa.timestamp("ns", "Asia/Tokyo"))),
    "nested units": (
        table([[{"t": NOON}]]),
        table([[{"t": NOON}]], pa.list_(pa.struct({"t": pa.timestamp("ns", "UTC")}))),
    ),
    "a series": (frame([1]), pd.Series([1], name="x")),
    "numbered columns": (pd.DataFrame([[1, 2]]), pd.DataFrame({1: [2], 0: [1]})),
    "no rows": (BASE.iloc[:0], BASE.iloc[:0, ::-1]),
    "no columns": (pd.DataFrame(), pa.table({})),
}
DIFFERENT = {
    "large integers": (frame([2**62, None], "Int64"), frame([2**62 + 1, None], "Int64")),
    "a duplicate": (frame([1, 2]), frame([1, 2, 2])),
    "a named index": (frame([1], index=pd.Index([5], name="id")), frame([1], index=pd.Index([6], name="id"))),
    "labels": (frame([1, 2], index=["a", "b"]), frame([1, 2], index=["b", "a"])),
    "equal codes": (frame(["a"], "category"), frame(["b"], "category")),
    "NaN and NULL in Arrow": (table([np.nan]), table([None], pa.float64())),
    "empty and NULL": (frame(["", "a"]), frame([None, "a"])),
    "one bit": (frame([0.3]), frame([0.1 + 0.2])),
    "a nanosecond": (frame([1000], "datetime64[ns]"), frame([1001], "datetime64[ns]")),
    "decimals": (frame([Decimal("1.10")]), frame([Decimal("11.10")])),
    "durations": (frame([timedelta(days=1)]), frame([timedelta(days=2)])),
    "rows appear": (pd.DataFrame(), BASE),
    "rows vanish": (BASE, pd.DataFrame()),
    "rows without types": (pd.DataFrame(columns=["id", "name"]), BASE),
}


@pytest.mark.parametrize(("first", "second"), SAME.values(), ids=SAME)
def test_the_same_rows_match(books, first, second):
    assert [books.see(first).status, books.see(second).status] == ["published", "match"]


@pytest.mark.parametrize(("first", "second"), DIFFERENT.values(), ids=DIFFERENT)
def test_other_rows_mismatch_and_are_shown(books, first, second):
    books.see(first)
    found = books.see(second)
    assert (found.status, found.causes) == ("mismatch", ["undetermined"])
    assert len(found.sample)
    assert books.see(first).status == "match"


@pytest.mark.parametrize(
    ("value", "options", "problem"),
    [
        (None, {}, "None, which is not a table"),
        ([{"a": 1}], {}, "list, which is not a table"),
        (pa.chunked_array([[1]]), {}, "cannot be read as a table"),
        (frame([1, "a"]), {}, "column x cannot be stored exactly"),
        (table([1], pa.timestamp("ns", "UTC")), {}, "column x cannot be stored exactly"),
        (table([[1]], pa.list_(pa.duration("ns"))), {}, "column x cannot be stored exactly"),
        (table([pa.MonthDayNano([1, 0, 1])]), {}, "it has nanoseconds"),
        (frame([pd.Timestamp(1)], object), {}, "it has nanoseconds"),
        (frame(["a", b"b"]), {}, "mixes text and bytes"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), {}, "two columns are named 1"),
        (BASE, {"ignore": ["nme"]}, "Did you mean 'name'"),
        (BASE, {"key": ["ID"]}, "`key` names 'ID'"),
        (BASE, {"ignore": ["id", "name"]}, "no column to compare"),
    ],
)
def test_what_cannot_be_compared_is_refused(books, value, options, problem):
    with pytest.raises(BuildError, match=problem):
        books.see(value, **options)
    assert books.versions() == []


def test_a_key_pairs_rows(books):
    books.see(BASE)
    assert books.see(OTHER, key=["id"]).sample.to_pylist() == [
        {"_change": "changed", "_copies": 1, "id": 2, "name": "b", "name__was": None}
    ]


def test_ignore_may_grow_but_what_was_never_kept_cannot_match(books):
    books.see(BASE.assign(at=1, junk=object()), ignore=["junk"])
    assert books.see(BASE.assign(at=2, junk=1).set_index("at"), ignore=["at", "junk"]).status == "match"
    found = books.see(OTHER.assign(at=2, junk=1), ignore=["at", "junk"])
    assert (found.status, found.sample.column_names) == ("mismatch", ["_change", "_copies", "id", "name"])
    found = books.see(BASE.assign(at=1, junk=1))
    assert found.status == "mismatch"
    assert "taken with junk in `ignore`" in found.explanation[0]


@pytest.mark.parametrize(
    ("before", "now", "cause"),
    [("1", "2", "code_changed"), ("1", "1", "undetermined"), (None, "1", "undetermined"), ("1", None, "undetermined")],
)
def test_causes_are_not_guessed(books, before, now, cause):
    books.see(BASE, before)
    assert books.see(OTHER, now).causes == [cause]


def test_new_code_that_has_matched_is_not_the_whole_cause(books):
    books.see(BASE, "1")
    assert books.see(BASE, "2").passed
    assert books.see(OTHER, "2").causes == ["code_changed", "undetermined"]


def test_accepting_adds_a_version(books):
    books.see(BASE, "1")
    with pytest.raises(UsageError, match="no mismatch"):
        books.accept()
    digest = books.see(OTHER, "2").digest
    for options, problem in [
        ({"reason": " "}, "reason is empty"),
        ({"reason": "..."}, "reason is empty"),
        ({"digest": "v1:other"}, "last had the digest"),
        ({"partitions": ["p", "q"]}, "no original of orders, partition q"),
    ]:
        with pytest.raises(UsageError, match=problem):
            books.accept(**options)
    books.accept(None, "A name came late.", digest=digest[:15], by="Ann")
    first, second = books.versions()
    assert (second.version, second.author, second.reason) == (2, "Ann", "A name came late.")
    assert pq.read_table(books.root / first.file)["name"].to_pylist() == ["a", None]
    assert books.see(OTHER, "2").status == "match"
    assert books.see(BASE, "2").causes == ["undetermined"]


def test_a_repeated_finding_is_recorded_once(books):
    for value in (BASE, BASE, BASE, OTHER, OTHER):
        books.see(value)
    entries = baseline_log(books.store.files, ["orders"], "p").entries
    assert [entry.status for entry in entries] == ["published", "match", "mismatch"]


def test_racing_first_checks_leave_one_original(books):
    both = Barrier(2)

    class Racing(LocalFiles):
        def create(self, name, content):
            if name.endswith("0000000001.json"):
                both.wait(60)
            return super().create(name, content)

    def first_check(value):
        with open_sandbox("UTC") as sandbox:
            return check(Store(Racing(books.root)), sandbox, Subject(["orders"]), Seen("p", value))

    with ThreadPoolExecutor() as pool:
        found = {each.status: each for each in pool.map(first_check, [BASE, OTHER])}
    assert [version.digest for version in books.versions()] == [found["published"].digest]
    assert found["mismatch"].published_digest == found["published"].digest


def test_any_text_is_a_key_of_its_own(books):
    partitions = [None, "", "null", "..", "../../x", "a/b", "A/B", "a%2Fb", "\0", "é" * 500]
    places = [*((["orders"], each) for each in partitions), (["a/b"], "p"), (["a", "b"], "p"), ([".."], "p")]
    assert {books.see(BASE, asset=asset, partition=key).status for asset, key in places} == {"published"}
    assert [each.name for each in books.root.parent.iterdir()] == ["store"]


def test_damage_is_named_and_fsck_finds_it(books):
    books.see(BASE)
    file = books.versions()[0].file
    (books.root / file).write_bytes(b"")
    assert books.see(OTHER).causes == ["storage_damaged", "undetermined"]
    assert [(each.file, each.assets, each.partitions) for each in fsck(books.store).damage] == [
        (file, ["orders"], ["p"])
    ]
    assert books.see(BASE).causes == ["storage_damaged"]
    assert books.see(BASE).status == "match"

    record = next(books.root.glob("ledger/assets/*/*/0000000001.json"))
    record.write_bytes(record.read_bytes().replace(b'"rows":2', b'"rows":3'))
    assert books.see(BASE).causes == ["storage_damaged"]
    assert [books.root / each.file for each in fsck(books.store).damage] == [record]


def test_a_lost_log_is_no_first_build(books):
    books.see(BASE)
    shutil.rmtree(books.root / "ledger")
    assert books.see(OTHER, version=1).causes == books.see(OTHER).causes == ["storage_damaged"]
    books.accept()
    assert books.see(OTHER, version=2).status == "match"


def test_a_project_can_share_the_store(folder, sandbox):
    books = Books(folder.root / ".replay", sandbox)
    folder.with_events("a,1,2026-01-01T10:00Z,10")
    place = {"asset": ["totals"], "partition": "2026-01-01"}
    books.see(BASE, **place)
    assert (fsck(books.store).damage, books.store.partitions()) == ([], [])
    assert {outcome.status for outcome in folder.backfill()} == {"published"}
    assert books.see(BASE, **place).status == "match"
    assert folder.api.fsck().damage == []
