"""What the report's charts draw, and that their labels can be read."""

import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from replay_pipeline.analysis.report import charts
from replay_pipeline_tests.analysis.test_report import QUIET, report
from replay_pipeline_tests.models.test_measures import SALES

pytestmark = pytest.mark.slow
BY_STORE = "SELECT store, year(t) AS y, sum(amount) AS revenue FROM sales GROUP BY ALL"
# The labels that leave their chart's box, and so may leave the paper, or that touch another.
UNREADABLE = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const box = svg.getBoundingClientRect();
    const shown = [...svg.querySelectorAll("text")].filter(each => each.textContent && each.checkVisibility({opacityProperty: true}));
    return shown.filter(text => {
        const own = text.getBoundingClientRect();
        const touches = shown.filter(each => each !== text).map(each => each.getBoundingClientRect()).some(other =>
            Math.abs(other.top - own.top) < 3 && other.left < own.right && own.left < other.right);
        return own.left < box.left || own.right > box.right || touches;
    }).map(text => text.textContent);
})"""  # noqa: E501


def corrected(folder, model, amount=80_000):
    """A sale of the first day that is corrected, and joined by that of another store, on the fourth."""
    rows = [f"1,7,2026-01-01,2026-01-01,{amount}", "1,7,2026-01-01,2026-01-04,0", "2,8,2026-01-01,2026-01-04,5"]
    folder.configure(SALES).write("data/a.csv", "\n".join(["id,store,t,at,amount", *rows]))
    folder.write("models/by_store.sql", model)
    folder.backfill()
    return folder


def test_a_value_between_two_empty_partitions_is_a_dot():
    days = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(90)]
    published = [(day, {0: 1, 40: 2, 60: 3, 61: 3, 89: 4}.get(at)) for at, day in enumerate(days)]
    svg = charts.against_final(published, [(day, 5) for day in days])
    (dots,) = re.findall(r'<g class="mark-symbol role-mark[^>]*>(.*?)</g>', svg)
    assert dots.count("<path") == 3


def test_only_figures_are_plotted(folder):
    text = report(corrected(folder, BY_STORE), hindsight=True).text
    assert re.findall(r"The sum of (\w+) at each cutoff", text) == ["revenue"]


def test_no_model_is_said_to_agree_unless_it_was_compared(folder):
    assert "No model differs" not in report(folder.configure(SALES), hindsight=True).text
    fails = "SELECT if(count(*) > 1 AND $partition_date < '2026-01-04', error('two'), 1) AS n FROM sales"
    text = report(corrected(folder, fails), hindsight=True).text
    assert "by_store fails on the final data" in text
    assert "No model differs" not in text


def test_a_model_that_hindsight_leaves_alone_is_said_to_agree(folder):
    assert "No model differs" in report(corrected(folder, "SELECT min(t) AS first FROM sales"), hindsight=True).text


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_labels_are_whole_on_a4_in_a_wide_font(folder):
    from playwright.sync_api import sync_playwright

    if "DejaVu" not in subprocess.run(["fc-match", "DejaVu Sans"], capture_output=True, text=True).stdout:
        pytest.skip("DejaVu Sans is not installed")
    file = corrected(folder, BY_STORE, 80 * 10**12).api.report(folder.root / "report.html", hindsight=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        page = browser.new_context(offline=True, viewport={"width": 673, "height": 1000}).new_page()  # A4 less margins
        page.emulate_media(media="print")
        page.goto(file.as_uri())
        page.add_style_tag(content='* { font-family: "DejaVu Sans" !important }')
        assert page.locator("svg text", has_text=",000,000,000").count()
        assert page.evaluate(UNREADABLE) == []
        assert page.locator(".scroll").evaluate_all("all => all.every(box => box.scrollWidth <= box.clientWidth)")
        browser.close()
