"""Sources on S3 behave as the same files do on disk."""

import gzip
import hashlib
import shutil

import pytest

from replay_pipeline.errors import ProjectError, StoreError, UsageError
from replay_pipeline.intake.pending import listed_paths
from replay_pipeline.intake.s3_objects import named_object
from replay_pipeline_tests.intake.helpers import amounts, gap_days, ingested, refusal, stock
from replay_pipeline_tests.s3 import Prefix, second_client
from replay_pipeline_tests.support import Folder, tuples

FIRST, SECOND = "data/2026-01-01.csv", "data/2026-01-02.csv"


def rows(*lines):
    return "\n".join(["id,amount", *lines, ""]).encode()


@pytest.fixture
def shop(folder, s3):
    s3.write(FIRST, rows("a,1"))
    return stock(folder, path=f"{s3.url}/data/*.csv")


def downloads(proxy):
    found = [path.rpartition("/")[2] for method, path in proxy.seen if method == "GET" and path.endswith(".csv")]
    proxy.seen.clear()
    return found


def test_patterns_take_the_same_objects_as_files(folder, s3):
    names = ["a.csv", "b_draft.csv", "~$a.csv", ".a.csv", "A.CSV", "é +%3A#.csv", "[1].csv", "1.csv", "empty"]
    for name in [*names, "old/a.csv", "old/x/b.csv", ".tmp/a.csv", "new/day=1/a.csv", "../data2/a.csv"]:
        file = folder.write(f"data/{name}", "" if name == "empty" else "x").resolve()
        s3.write(file.relative_to(folder.root).as_posix(), file.read_bytes())
    second_client().create_dir(f"{s3.bucket}/{s3.prefix}/data/hollow")
    for pattern in ("*.csv", "*", "**", "**/*.csv", "*/a.csv", "?.csv", "[ab]*", ".*", "[1].csv", "a.csv", "no", "old"):
        local = listed_paths(stock(folder, 'exclude = ["*_draft.csv"]', path=f"data/{pattern}").api.config, "stock")
        remote = stock(folder, 'exclude = ["*_draft.csv"]', path=f"{s3.url}/data/{pattern}").api
        assert listed_paths(remote.config, "stock") == [f"{s3.url}/{path}" for path in local], pattern
    stock(folder, f'exclude = ["{s3.prefix}/data/old/x/*", "{s3.url}/data/new/*"]', path=f"{s3.url}/data/*/**/*.csv")
    assert tuples(folder.api.check(), "files") == [(1,)]


@pytest.mark.slow
def test_a_story_ends_as_it_does_on_disk(folder, s3, tmp_path):
    local, remote = stock(folder, path="data/*"), stock(Folder(tmp_path / "remote"), path=f"{s3.url}/data/*")
    (local.root / "data").mkdir()
    steps = [
        {FIRST: rows("a,1"), "data/2026-01-04.csv.gz": gzip.compress(rows("a,4")), "data/undated.csv": rows("a,3")},
        {FIRST: rows("a,1", "b,1"), SECOND: rows("a,two")},
        {SECOND: rows("a,2"), "data/2026-01-03.csv": rows("a,3")},
        {SECOND: rows("a,22")},
    ]
    for step in steps:
        for name, content in step.items():
            (local.root / name).write_bytes(content)
            s3.write(name, content)
        told = [[(each.status, each.added, each.error) for each in side.api.ingest()] for side in (local, remote)]
        assert str(told[1]).replace(f"{s3.url}/", "") == str(told[0])
    local.api.revoke("stock", local.root / SECOND, reason="wrong")
    remote.api.revoke("stock", f"{s3.url}/{SECOND}", reason="wrong")
    assert ingested(remote) == ingested(local) == ["unchanged", "revoked", "unchanged", "unchanged", "refused"]
    built = [[(each.status, each.digest) for each in side.api.backfill(allow_gaps=True)] for side in (local, remote)]
    assert built[0] == built[1]
    assert amounts(remote, 1) == {"a": 1, "b": 1}


@pytest.mark.slow
def test_nothing_is_downloaded_twice_even_on_an_empty_disk(folder, s3, proxy):
    stock(folder.on(Prefix(s3.bucket, f"{s3.prefix}/store")), path=f"{s3.url}/data/*.csv")
    s3.write(FIRST, rows("a,1"))
    s3.write(SECOND, rows("a,2"))
    assert (ingested(folder), len(downloads(proxy))) == (["stored"] * 2, 2)
    folder.api.revoke("stock", f"{s3.url}/{SECOND}", reason="wrong")
    shutil.rmtree(folder.root / ".replay-cache", ignore_errors=True)
    assert (ingested(folder), downloads(proxy)) == (["unchanged", "revoked"], [])
    assert (ingested(folder, "stock", f"{s3.url}/{FIRST}"), downloads(proxy)) == (["unchanged"], [])
    s3.write(SECOND, rows("a,3"))
    assert (ingested(folder), downloads(proxy)) == (["unchanged", "stored"], ["2026-01-02.csv"])
    assert amounts(folder, 2) == {"a": 3}


def test_the_same_bytes_under_another_etag_are_unchanged(shop, s3):
    ingested(shop)
    with second_client().open_output_stream(f"{s3.bucket}/{s3.prefix}/{FIRST}") as parts:
        parts.write(rows("a,1"))
        parts.flush()
    (delivery,) = shop.api.store().history("stock").deliveries
    assert named_object(f"{s3.url}/{FIRST}").etag != delivery.origin.etag
    assert ingested(shop) == ["unchanged"]


def test_a_named_object_or_file_is_ingested_at_a_given_time(shop, s3):
    s3.write("other/fix.csv", rows("a,7"))
    shop.replay("ingest", "stock", f"{s3.url}/other/fix.csv", "--available-at", "2026-01-03")
    assert ingested(shop, "stock", shop.write("2026-01-04.csv", "id,amount\na,8\n")) == ["stored"]
    assert [amounts(shop, day) for day in (2, 3, 4)] == [{}, {"a": 7}, {"a": 8}]
    with pytest.raises(UsageError, match=f"no object {s3.url}/none.csv"):
        ingested(shop, "stock", f"{s3.url}/none.csv")
    with pytest.raises(UsageError, match="cannot hold credentials") as caught:
        ingested(shop, "stock", "s3://me:hunter2@lake/a.csv")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("beside", [True, False])
def test_a_manifest_in_the_bucket_or_the_project(folder, s3, beside):
    manifest = f"{s3.url}/data/index.csv" if beside else "index.csv"
    available = f'{{ manifest = "{manifest}", file = "name", column = "at" }}'
    stock(folder, path=f"{s3.url}/data/*.csv", available=available)
    s3.write("data/x.csv", rows("a,1"))
    assert "its manifest cannot be read" in refusal(folder)
    s3.write("data/y.csv", rows("a,2"))
    index = f"name,at\nx.csv,2026-01-02\n{s3.url}/data/y.csv,2026-01-04\n"
    s3.write("data/index.csv", index.encode()) if beside else folder.write("index.csv", index)
    assert ingested(folder) == ["stored"] * 2
    assert [amounts(folder, day) for day in (1, 2, 4)] == [{}, {"a": 1}, {"a": 2}]


def test_a_date_in_the_buckets_name_dates_nothing(folder, s3):
    dated = Prefix(f"{s3.bucket}-2025-05-05", "drops")
    second_client().create_dir(dated.bucket)
    dated.write(SECOND, rows("a,2"))
    assert ingested(stock(folder, path=f"{dated.url}/data/*.csv")) == ["stored"]
    assert [amounts(folder, day) for day in (1, 2)] == [{}, {"a": 2}]


@pytest.mark.parametrize("moment", ["before", "during", "deleted"])
def test_an_object_that_changes_while_it_is_read_is_not_stored(shop, s3, proxy, moment):
    def replace(request):
        if not request.path.endswith(".csv"):
            return False
        old, proxy.intercept = request.forward(), lambda request: False
        s3.remove(FIRST) if moment == "deleted" else s3.write(FIRST, rows("b,2"))
        return moment == "during" and request.reply(*old, cut=len("id,amount\na"))

    proxy.intercept = replace
    if moment == "during":
        with pytest.raises(StoreError, match="could not be read"):
            ingested(shop)
    else:
        assert ("no such object" if moment == "deleted" else "changed while it was read") in refusal(shop)
    assert shop.api.store().history("stock").deliveries == []
    s3.write(FIRST, rows("b,2"))
    assert (ingested(shop), amounts(shop, 1), gap_days(shop)) == (["stored"], {"b": 2}, [])
    (delivery,) = shop.api.store().history("stock").deliveries
    assert delivery.origin.sha256 == hashlib.sha256(rows("b,2")).hexdigest()


@pytest.mark.slow
def test_a_denied_object_leaves_a_gap_and_stops_no_other(shop, s3, proxy):
    s3.write(SECOND, rows("a,2"))
    s3.write("data/2026-01-04.csv", rows("a,4"))
    proxy.intercept = lambda request: request.path.endswith(SECOND) and request.refuse(403, "AccessDenied")
    assert (ingested(shop), gap_days(shop)) == (["stored", "refused", "stored"], [2, 3])
    proxy.intercept = lambda request: False
    assert (ingested(shop), gap_days(shop)) == (["unchanged", "stored", "unchanged"], [])


@pytest.mark.parametrize("key", ["*.csv", "**/*.csv", "one.csv"])
def test_a_missing_bucket_is_not_a_source_with_nothing_new(folder, s3, key):
    with pytest.raises(StoreError, match="has no bucket no-such-bucket"):
        ingested(stock(folder, path=f"s3://no-such-bucket/{key}"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": "s3://lake/a.csv", "available": '"git"'}, "a bucket is none"),
        ({"path": "s3://me:hunter2@lake/*.csv"}, "cannot hold credentials"),
        ({"path": "s3://lake/a.csv?X-Amz-Signature=hunter2"}, "cannot hold credentials"),
        ({"available": '{ manifest = "s3://me:hunter2@lake/a.csv", file = "a", column = "b" }'}, "credentials"),
        ({"path": "s3://lake/drops/"}, "names a folder"),
        ({"path": "s3://lake-*/a.csv"}, "a bucket's name"),
        ({"path": "gs://lake/a.csv"}, "not supported"),
    ],
)
def test_wrong_settings_are_refused(folder, settings, message):
    with pytest.raises(ProjectError, match=message) as caught:
        stock(folder, **settings).api.check()
    assert "hunter2" not in str(caught.value)
