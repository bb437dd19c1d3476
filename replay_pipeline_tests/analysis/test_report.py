"""`replay report`: what the page says, what it must not say, and how it behaves in a browser."""

import csv
import re
import shutil
from html.parser import HTMLParser

import pytest

from replay_pipeline import Project, clock
from replay_pipeline.analysis.report import states
from replay_pipeline.errors import UsageError
from replay_pipeline_tests.support import PUBLIC_DATA, needs_public_data

HOSTILE = "</svg><script>alert(1)</script><img src=x onerror=alert(1)>\"'&{{7*7}}"
SERIES = """
[sources.facts]
description = '''%s'''
path = "data/*.csv"
kind = "log"
key = ["name", "day"]
tenant = "tenant"
event_time = "day"
available = { column = "at" }
columns = { tenant = "text", name = "text", day = "date", at = "timestamp", "%s" = "integer" }
"""
FLUSIGHT = """
[sources.admissions]
path = "%s/flusight/vintages/*.csv"
kind = "dump"
key = ["location", "date"]
event_time = "date"
available = { filename = "%%Y-%%m-%%d" }
delay = "4d"
columns = { location = "text", date = "date", value = "integer", weekly_rate = "float" }
"""
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.html, self.tags, self.attributes, self._parts = file.read_text(encoding="utf-8"), [], set(), []
        self.feed(self.html)
        self.text = " ".join("".join(self._parts).split())
        self.headline = re.search("<h1>(.*)</h1>", self.html)[1]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self._parts.append(data)


def report(folder, **options):
    return Page(folder.api.report(folder.root / "report.html", **options))


def deliver(folder, file, column, *rows):
    (folder.root / "data").mkdir(exist_ok=True)
    with (folder.root / "data" / file).open("w", newline="") as stream:
        csv.writer(stream).writerows([("tenant", "name", "day", "at", column), *rows])


def revised(tenant, name, times):
    return [
        (tenant, name, f"2026-01-0{day}", f"2026-01-0{day + turn}T10:00Z", 10 * day + turn)
        for day in (1, 2)
        for turn in range(times + 1)
    ]


@pytest.mark.slow
def test_the_page_follows_a_project_through_its_life(folder):
    folder.with_events()
    page = report(folder)
    assert page.headline == "Nothing is published yet"
    assert "Put data where replay.toml looks for it" in page.text

    folder.deliver("first.csv", "a,1,2026-01-01T10:00Z,5", "a,2,2026-01-02T10:00Z,8")
    folder.backfill(end="2026-01-04")
    assert report(folder).headline == "4 of 5 partitions published in full"
    folder.backfill()
    assert report(folder).headline == "All 5 partitions are published"

    folder.deliver("late.csv", "b,1,2026-01-03T10:00Z,1")
    folder.api.ingest()
    assert report(folder).headline == "Backdated input touches 3 of 5 partitions"
    folder.api.verify()
    folder.api.restate("2026-01-03", "2026-01-03", reason="The export was late.")
    folder.api.acknowledge("2026-01-04", "2026-01-04", reason="The books are closed.")
    folder.deliver("bad.csv", "c,1,2026-01-09T10:00Z,many")
    folder.api.ingest()
    page = report(folder)
    assert page.headline == "1 of 5 partitions did not match when rerun"
    for words in (
        "1 refused delivery still to be fixed",
        "1 mismatch: the last rerun differed 2026-01-05",
        "The export was late. 1 partition, 2026-01-03 · events, totals",
        "The books are closed. 1 partition, 2026-01-04 · events, totals",
        "data/late.csv It changed the past of 3 partitions, 2026-01-03 to 2026-01-05",
        "data/bad.csv line 2: 'many'",
        "amount of id a, which had 1 revision",
        "the highest revision wins",
    ):
        assert words in page.text

    folder.api.revoke("events", folder.root / "data" / "bad.csv", reason="Sent by mistake.")
    page = report(folder)
    assert "data/bad.csv Sent by mistake." in page.text
    assert "still to be fixed" not in page.text


@pytest.mark.slow
def test_a_removed_model_is_shown_until_it_is_retired(folder):
    folder.configure(SERIES % ("", "value"))
    model = folder.write("models/bygone.sql", "SELECT count(*) AS n FROM facts")
    deliver(folder, "first.csv", "value", *revised("acme", "ours", 0))
    folder.backfill(end="2026-01-03")
    model.unlink()
    with pytest.warns(UserWarning, match="no longer in the project"):
        folder.backfill()
    page = report(folder)
    assert "Published, but no longer in the project: bygone." in page.text
    assert "<td>bygone</td><td>0</td><td>3</td>" in page.html
    assert "bygone" not in report(folder, tenant="acme").html
    folder.api.acknowledge(select="bygone", reason="Nobody reads it.")
    page = report(folder)
    assert "no longer in the project" not in page.text
    assert "Nobody reads it. 3 partitions, 2026-01-01 to 2026-01-03 · bygone" in page.text


def test_a_project_that_has_not_begun_says_so(folder):
    assert report(folder.with_events(start="2999-01-01", end=None)).headline == "No partition has closed yet"


@pytest.mark.slow
def test_the_headline_says_that_reruns_failed(folder):
    folder.with_events("a,1,2026-01-01,5").backfill()
    folder.write("models/totals.sql", "SELECT sum(id::INT) AS total FROM events")
    folder.api.verify()
    assert report(folder).headline == "5 of 5 partitions could not be computed when rerun"


def test_users_text_stays_text(folder, monkeypatch):
    monkeypatch.setenv("REPLAY_AUTHOR", f"author{HOSTILE}")
    column = "<iframe src=x onload=alert(1)>"
    folder.configure(SERIES % (f"description{HOSTILE}", column))
    deliver(folder, "first.csv", column, *revised(f"tenant{HOSTILE}", f"key{HOSTILE}", 2))
    folder.backfill()
    deliver(folder, "<img src=x>.csv", column, ("t", "n", "2026-01-01", "2026-01-04T10:00Z", 1))
    folder.api.ingest()
    folder.api.restate(all=True, reason=f"reason{HOSTILE}")
    deliver(folder, "bad.csv", column, ("t", "n", "2026-01-01", "2026-01-09T10:00Z", "<script>"))
    folder.api.ingest()
    page = report(folder)
    for kind in ("author", "description", "tenant", "key", "reason"):
        assert kind + HOSTILE in page.text
    for words in (column, "data/<img src=x>.csv", "'<script>'", "Its series, as it was known"):
        assert words in page.text
    assert not {"script", "img", "iframe"} & set(page.tags)
    assert not {"src", "onerror", "onload"} & page.attributes


def test_no_url_or_credential_appears(folder, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    source = """
        [sources.shop]
        description = "Copied from postgresql://reader:${SECRET}@db/shop each night."
        url = "sqlite:///${SECRET}.db"
        query = "SELECT id FROM orders WHERE token = '${SECRET}'"
        kind = "dump"
        key = ["id"]
        available = "receipt"
        columns = { id = "text" }
    """
    assert folder.configure(source).api.ingest()[0].status == "refused"
    page = report(folder)
    assert "Copied from (url withheld) each night." in page.text
    assert not re.search("hunter2|://", page.html)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cadence", "start", "end", "unit", "cells"),
    [
        ("hourly", "2025-01-01", "2025-01-03", "hour", 72),
        ("hourly", "2025-01-01", "2025-04-30", "day", 120),
        ("daily", "2025-01-01", "2025-01-20", "day", 20),
        ("weekly", "2024-01-01", "2025-12-31", "week", 105),
        ("daily", "2015-01-01", "2024-12-31", "week", 530),
        ("monthly", "2015-01-01", "2024-12-31", "month", 120),
    ],
)
def test_the_calendar_stays_small_and_hides_no_trouble(folder, cadence, start, end, unit, cells):
    folder.with_events("a,1,2010-01-01T10:00Z,5", cadence=cadence, start=start, end=end)
    partitions = folder.api.config.calendar.between(None, None, clock.now())
    folder.backfill(partitions[9].key, partitions[9].key)
    folder.deliver("late.csv", "b,1,2010-01-01T10:00Z,1")
    api = folder.api
    api.ingest()
    standing = states.partition_states(api.graph(), api.store(), partitions)
    assert (standing.layout.unit, len(standing.cells)) == (unit, cells)
    assert [cell.state for cell in standing.cells if cell.state != "missing"] == ["backdated"]
    html = report(folder).html
    assert html.count(f'fill="{states.STATES["missing"].colour}"') == cells - 1
    assert len(html) < 100_000


def test_bad_usage_is_refused_and_overwrites_nothing(folder):
    project = Project.load(folder.with_events().root)
    for output, problem in (("replay.toml", "is an HTML page"), ("nowhere/report.html", "no file can be written")):
        with pytest.raises(UsageError, match=problem):
            project.report(folder.root / output)
    with pytest.raises(UsageError, match="No source has a tenant column"):
        project.report(folder.root / "report.html", tenant="acme")
    assert sorted(file.name for file in folder.root.iterdir()) == ["models", "replay.toml"]


@needs_public_data
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_flusight_in_a_browser(folder):
    from playwright.sync_api import sync_playwright

    folder.configure(FLUSIGHT % PUBLIC_DATA, start="2023-09-24", end="2025-02-01", cadence="weekly").backfill()
    folder.replay("report")
    address, requests, complaints = (folder.root / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        page = browser.new_context(java_script_enabled=False, offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert page.inner_text("h1") == "All 71 partitions are published"
        assert "value of location US, date 2023-12-30" in page.inner_text("#source-admissions")
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            boxes = [chart.bounding_box() for chart in page.locator("svg").all()]
            assert len(boxes) == 5
            assert all(box["width"] > 300 and box["height"] > 60 for box in boxes)
            assert page.evaluate("document.documentElement.scrollWidth") == width
        browser.close()
    assert (requests, complaints) == ([address], [])


def with_long_names(folder):
    """Every state of a partition that needs no crash, and a long name wherever one can stand."""
    column, model = "c" * 70, "monthly_recurring_revenue_by_customer_segment_and_region"
    folder.configure(SERIES.replace("facts", "s" * 60) % ("d" * 300, column), end="2026-01-08")
    folder.write(f"models/{model}.sql", f"SELECT count(*) AS n FROM {'s' * 60}")
    deliver(folder, "first.csv", column, *revised("t" * 80, "k" * 200, 2))
    folder.backfill(end="2026-01-07")
    deliver(folder, f"{'f' * 200}.csv", column, ("t", "n", "2026-01-01", "2026-01-04T10:00Z", 1))
    folder.api.ingest()
    folder.api.restate("2026-01-04", "2026-01-04", reason="r" * 400)
    folder.api.acknowledge("2026-01-05", "2026-01-05", reason="A long reason. " * 30)
    folder.api.verify("2026-01-06", "2026-01-06")
    return folder


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_long_names_push_no_count_out_of_sight(folder):
    from playwright.sync_api import sync_playwright

    with_long_names(folder)
    clipped = "[...document.querySelectorAll('html, .scroll')].filter(box => box.scrollWidth > box.clientWidth).length"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        page = browser.new_context(offline=True).new_page()
        for tenant in (None, "t" * 80):
            page.goto(folder.api.report(folder.root / "report.html", tenant=tenant).as_uri())
            assert page.locator(".scroll").count() == 2
            for width in (1200, 760, 360):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate(clipped) == 0, width
                assert min(cell.bounding_box()["width"] for cell in page.locator("td:first-child").all()) > 60, width
        browser.close()
