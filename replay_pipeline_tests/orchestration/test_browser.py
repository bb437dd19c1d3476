"""The real UI, served by `replay ui`."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from replay_pipeline_tests.orchestration.helpers import BACKDATED, BALANCE, BALANCE_COLUMNS, DAYS, wait_for
from replay_pipeline_tests.orchestration.server import Server

CHROMIUM = shutil.which("chromium")
FLAGS = ["background-networking", "component-update", "sync", "quic"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")]


@pytest.fixture
def address(site):
    site.folder.with_events(tables=BALANCE_COLUMNS).write("models/balance.sql", BALANCE)
    with Server(site.folder.root) as server:
        yield server.address


@pytest.fixture
def page(address):
    with sync_playwright() as playwright:
        arguments = [*(f"--disable-{flag}" for flag in FLAGS), "--no-first-run"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        page = browser.new_page(base_url=address, viewport={"width": 1600, "height": 1100})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page
        browser.close()


def open_check(page, passed, failed):
    page.goto("/assets/shop/balance?view=checks&checkDetail=reproducible")
    page.get_by_role("tab", name="Partitions").nth(1).click()
    for label in (f"Passed ({passed})", f"Failed ({failed})"):
        expect(page.get_by_text(label, exact=True)).to_be_visible()


def launch(page, job, config):
    page.goto(f"/locations/replay_pipeline.definitions/jobs/{job}/playground")
    page.locator(".CodeMirror").first.click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(json.dumps(config))
    page.get_by_role("button", name="Launch Run").click()
    page.wait_for_url(re.compile("/runs/"))
    # No reload: the page follows the run's log as it is written.
    expect(page.get_by_text("RUN_SUCCESS").first).to_be_visible()


def test_a_backfill_then_a_red_check_then_its_restatement(site, page):
    page.goto("/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("dialog").get_by_text("All", exact=True).click()
    page.get_by_role("button", name="Launch backfill").click()
    wait_for(lambda: site.colours("balance") == "+++++" or any(run.is_failure for run in site.instance.get_runs()))
    assert [site.colours(asset) for asset in ("events", "totals", "balance")] == ["+++++"] * 3
    open_check(page, passed=5, failed=0)

    site.folder.deliver("late.csv", BACKDATED)
    site.folder.replay("backfill", status=1)
    open_check(page, passed=3, failed=2)
    page.get_by_text(DAYS[3], exact=True).first.click()
    for shown in ("backdated_input", "data/late.csv", "1140"):
        expect(page.get_by_role("cell", name=shown).first).to_be_visible()
    proposed = json.loads(re.search(r"\{.*\}", page.get_by_role("cell", name="shop_restate").inner_text())[0])

    launch(page, "shop_restate", proposed | {"reason": "A row was missing."})
    open_check(page, passed=5, failed=0)
    assert site.folder.api.show("balance", DAYS[3], version=1).to_pylist() == [{"balance": 140}]
    assert site.folder.api.show("balance", DAYS[3]).to_pylist() == [{"balance": 1140}]
