"""Chromium on Dagster's UI."""

import json
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
FLAGS = ["background-networking", "component-update", "sync", "quic"]


@contextmanager
def open_page(address):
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
    page.goto(f"/locations/definitions.py/jobs/{job}/playground")
    page.locator(".CodeMirror").first.click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(json.dumps(config))
    page.get_by_role("button", name="Launch Run").click()
    page.wait_for_url(re.compile("/runs/"))
    # No reload: the page follows the run's log as it is written.
    expect(page.get_by_text("RUN_SUCCESS").first).to_be_visible()
