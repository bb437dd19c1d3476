"""A tenant's report holds nothing that could be another tenant's."""

import re

import pytest

from replay_pipeline.errors import UsageError
from replay_pipeline_tests.analysis.test_report import SERIES, deliver, report, revised
from replay_pipeline_tests.runs.helpers import edit
from replay_pipeline_tests.support import Folder

OTHERS = """
[sources.rates]
description = "%s"
path = "rates/*.csv"
kind = "log"
key = ["name"]
available = { column = "at" }
columns = { name = "text", at = "timestamp", rate = "integer" }

[sources.stock]
path = "stock/*.csv"
kind = "dump"
key = ["item"]
tenant = "tenant"
available = { filename = "%%Y-%%m-%%d" }
columns = { tenant = "text", item = "text" }
"""
TWO = ("acme", "globex")
FIELDS = ("description", "rates", "late", "wrong", "bad", "cell", "revoked", "restated", "accepted", "author")


def lived(root, monkeypatch, mark, size, **project):
    """Acme's rows are always the same. All free text has the mark, and all that is the other tenant's has the size."""
    monkeypatch.setenv("REPLAY_AUTHOR", f"{mark}author")
    folder = Folder(root).configure(SERIES % (f"{mark}description", "value") + OTHERS % mark, **project)
    folder.write("models/total.sql", f"SELECT sum(value) AS total, '{mark}' AS label FROM facts")
    folder.write(f"rates/{mark}.csv", f"name,at,rate\n{mark}rates,2026-01-01,1\n{mark}rates,2026-01-02,2\n")
    for number, day in enumerate(["2025-01-01", "2025-01-02", "2025-01-03", f"2025-0{size}-04"]):
        folder.write(f"stock/{day}.csv", f"tenant,item\nacme,nails\n{mark},{number * size}\n")
    deliver(folder, f"{mark}.csv", "value", *revised("acme", "ours", 1), *revised(mark, mark, size))
    folder.backfill()
    for number in range(size):
        deliver(folder, f"{mark}late{number}.csv", "value", (mark, number, "2026-01-01", "2026-01-04T10:00Z", size))
        deliver(folder, f"{mark}bad{number}.csv", "value", (mark, number, "2026-01-01", "2026-01-09", f"{mark}cell"))
    deliver(folder, f"{mark}wrong.csv", "value", (mark, "wrong", "2026-01-01", "2026-01-09T10:00Z", 1))
    folder.write(f"rates/{mark}bad.csv", f"name,at,rate\n{mark},2026-01-09,{mark}\n")
    folder.api.ingest()
    folder.api.revoke("facts", root / "data" / f"{mark}wrong.csv", reason=f"{mark}revoked")
    folder.api.restate("2026-01-04", "2026-01-04", reason=f"{mark}restated", allow_gaps=True)
    folder.api.acknowledge("2026-01-05", "2026-01-05", reason=f"{mark}accepted")
    return folder


def timeless(page):
    """Without the time of writing, and the numbers that the charts' library counts up for its ids."""
    return re.sub(r"clip\d+", "clip", re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "", page.html, count=1))


@pytest.mark.slow
def test_another_tenant_leaves_no_trace(tmp_path, monkeypatch):
    one, other = lived(tmp_path / "a", monkeypatch, "zqx", 1), lived(tmp_path / "b", monkeypatch, "wvj", 3)
    whole, page = report(other), report(other, tenant="acme")
    assert [field for field in FIELDS if f"wvj{field}" not in whole.text] == []
    assert "The figures include a pause" in whole.text
    assert "wvj" not in page.html
    assert timeless(page) == timeless(report(one, tenant="acme"))
    for words in ("for acme", "name ours", "2rows", "1 restated", "1 acknowledged", "Source rates", "are left out"):
        assert words in page.text
    assert not re.search("Nothing was restated|No delivery was refused", page.text)


@pytest.mark.slow
def test_a_projects_own_scope_is_held_to_the_same(tmp_path, monkeypatch):
    page = report(lived(tmp_path, monkeypatch, "zqx", 1, tenants=["acme"]))
    assert "zqx" not in page.html
    assert "name ours" in page.text


def headlines(folder):
    """Acme's and Globex's counts of backdated partitions, as their headlines give them."""
    found = (re.match(r"Backdated input touches (\d)", report(folder, tenant=each).headline) for each in TWO)
    return [int(each[1]) if each else 0 for each in found]


@pytest.mark.slow
def test_only_its_own_backdating_counts(folder):
    folder.configure(SERIES % ("", "value")).write("models/total.sql", "SELECT sum(value) AS total FROM facts")
    deliver(folder, "acme.csv", "value", ("acme", "a", "2026-01-01", "2026-01-01T10:00Z", 1))
    deliver(folder, "globex.csv", "value", ("globex", "g", "2026-01-01", "2026-01-01T10:00Z", 2))
    deliver(folder, "wrong.csv", "value", ("globex", "w", "2026-01-01", "2026-01-04T10:00Z", 3))
    folder.backfill()
    folder.api.revoke("facts", folder.root / "data" / "wrong.csv", reason="wrong")
    assert headlines(folder) == [0, 2]

    late = [("acme", "b", "2026-01-01", "2026-01-05T10:00Z", 4), ("globex", "h", "2026-01-01", "2026-01-03T10:00Z", 5)]
    deliver(folder, "late.csv", "value", *late)
    folder.api.ingest()
    assert headlines(folder) == [1, 3]

    edit(folder, "replay.toml", 'kind = "log"', 'kind = "log"\nnull = ["2"]')
    folder.api.ingest(reread=True)
    assert headlines(folder) == [1, 5]


@pytest.mark.parametrize("project", [{}, {"tenants": ["acme", "globex"]}])
def test_a_tenant_that_does_not_exist_is_refused_and_no_other_is_named(folder, project):
    folder.configure(SERIES % ("", "value"), **project)
    deliver(folder, "first.csv", "value", *revised("acme", "ours", 0), *revised("globex", "theirs", 0))
    folder.api.ingest()
    for tenants in ("acmee", "ACME", "", ["acme", "acmee"]):
        with pytest.raises(UsageError, match="Check its spelling") as refused:
            report(folder, tenant=tenants)
        assert not re.search(r"globex|\bacme\b", str(refused.value))
    assert not (folder.root / "report.html").exists()


@pytest.mark.slow
def test_a_new_tenant_has_a_report_once_its_file_is_ingested(folder):
    folder.configure(SERIES % ("", "value"))
    deliver(folder, "first.csv", "value", *revised("acme", "ours", 0))
    with pytest.raises(UsageError, match="run `replay ingest` first"):
        report(folder, tenant="acme")
    folder.api.ingest()
    assert "2rows" in report(folder, tenant="acme").text
