"""After any mix of runs, accidents and commands, and one tick, Dagster shows what `replay status` says."""

import math
import os
import random
import shutil
from contextlib import suppress

import dagster as dg
import pytest

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import ReplayError
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import launch
from replay_pipeline_tests.maintenance.helpers import erase
from replay_pipeline_tests.orchestration.helpers import key, span, values

pytestmark = pytest.mark.slow
DAYS = [f"2026-01-{day:02}" for day in range(1, 17)]  # enough for events to be stored in batches
ASSETS = ("events", "totals", "doubled")
TABLES = """
[models.totals]
key = ["n"]
warnings = { large = "FROM totals WHERE total > 150" }

[models.doubled]
checks = { small = "FROM doubled WHERE total > 100000" }

[exports.lake]
select = ["doubled"]
to = "out/lake"
"""
LIMITS = {"totals": {"key": math.inf, "large": 150}, "doubled": {"small": 100_000}}
SEVERITIES = {"mismatch": "ERROR", "failed": "ERROR", "backdated": "WARN"}
TOTALS = "SELECT count(*) AS n, if($partition_date = '{}', error('bad day'), {} * sum(amount)) AS total FROM events"


class Story:
    def __init__(self, site, seed):
        self.site, self.folder, self.instance, self.random = site, site.folder, site.instance, random.Random(seed)
        rows = [f"r{place},1,{day}T10:00Z,20" for place, day in enumerate(DAYS)]
        self.folder.with_events(*rows, tables=TABLES, end=DAYS[-1])
        self.folder.write("models/doubled.sql", "SELECT 2 * total AS total FROM totals")
        self.factor, self.late, self.is_blocked = 1, [], False
        self.fix()

    def some_days(self):
        return DAYS[self.random.randrange(3)], DAYS[-1 - self.random.randrange(3)]

    def publish(self):
        self.site.run("publish", tags=span(*self.some_days()))

    def publish_one_model(self):
        self.site.run("publish", tags=span(*self.some_days()), asset_selection=[key(self.random.choice(ASSETS))])

    def publish_outside(self):
        self.folder.backfill(*self.some_days())

    def verify(self):
        self.site.run("verify") if self.random.random() < 0.5 else self.folder.api.verify()

    def fail_and_retry(self):
        self.break_a_day()
        self.publish()
        self.fix()
        self.site.run("publish", tags=span(*self.some_days()), asset_selection=[key("totals"), key("doubled")])

    def break_a_day(self):
        self.folder.write("models/totals.sql", TOTALS.format(self.random.choice(DAYS[3:-3]), self.factor))
        self.random.choice([self.publish, self.publish_outside])()

    def fix(self):
        self.folder.write("models/totals.sql", TOTALS.format("2000-01-01", self.factor))

    def edit(self):
        self.factor += 1
        self.fix()

    def deliver_late(self):
        self.late.append(f"late{self.random.random()}.csv")
        amount = self.random.choice([1, 1, 100_000])
        self.folder.deliver(self.late[-1], f"{self.late[-1]},1,{self.random.choice(DAYS)}T09:00Z,{amount}")
        self.folder.api.ingest()

    def revoke(self):
        if not self.late:
            self.deliver_late()
        self.repair("revoke", source="events", file=f"data/{self.late.pop()}")

    def restate(self):
        self.repair("restate", all=True)

    def acknowledge(self):
        self.repair("acknowledge", all=True)

    def repair(self, command, **options):
        if self.random.random() < 0.5:
            self.site.run(command, options | {"reason": "Because."})
        else:
            getattr(self.folder.api, command)(**options, reason="Because.")

    def cancel(self):
        def stop(task, done, total):
            if task == "backfill" and done > total // 2:
                raise KeyboardInterrupt

        project = ProjectContext.load(self.folder.root)
        project.progress, project.warn = stop, print
        with suppress(KeyboardInterrupt):
            launch.backfill(project, Selection(), RunOptions())

    def crash(self):
        self.site.interrupt(self.random.choice(["failed", "canceled"]), self.some_days())

    def erase(self):
        erase(self.folder, {"id": f"r{self.random.randrange(len(DAYS))}"}, "events")

    def delete_a_run(self):
        for run in self.random.sample(runs := self.instance.get_runs(limit=4), min(2, len(runs))):
            self.instance.delete_run(run.run_id)

    def wipe(self):
        self.instance.wipe_assets(
            [key(each) for each in self.random.sample([*ASSETS, "export/lake", "history/events"], 2)]
        )

    def lose_the_export(self):
        """Or put a file in its way, or take that away."""
        out = self.folder.root / "out"
        shutil.rmtree(out, ignore_errors=True) if out.is_dir() else out.unlink(missing_ok=True)
        if is_blocked := not self.is_blocked and self.random.random() < 0.5:
            out.touch()
        self.is_blocked = is_blocked

    def compare_checks(self, asset, rows):
        """By the published rows themselves. A check is red for a rerun's rows too, which only a mismatch has."""
        query = f"SELECT _partition, total FROM {asset}"
        for name, limit in LIMITS.get(asset, {}).items():
            totals = dict(zip(*self.folder.api.query(query, published=True).to_pydict().values(), strict=True))
            for row, state in zip(rows, self.site.states(asset, name, DAYS), strict=True):
                is_unchecked = state in "s." and "erasure" in self.site.page(asset, row["partition"])
                if row["version"] and not is_unchecked:
                    is_over = (totals[row["partition"]] or 0) > limit
                    told = values(self.site.check(asset, row["partition"], name))
                    is_of_rerun = "not_in_the_ledger" in told and row["status"] != "published"
                    assert state == ("x" if is_over or is_of_rerun else "+"), (row, name)
                    assert is_over == (name in (row["note"] or ""))

    def compare(self):
        site, rows = self.site, self.folder.api.status().to_pylist()
        for asset in ASSETS:
            own = [row for row in rows if row["asset"] == asset]
            signs = {"published": "+", "acknowledged": "+", "mismatch": "x", "failed": "x", "backdated": "x"}
            for row, shown, state in zip(
                own, site.shown(asset, DAYS), site.states(asset, partitions=DAYS), strict=True
            ):
                if not row["version"]:
                    assert (shown in "x.", state in "s.") == (True, True), (row, shown, state)
                    continue
                page = site.page(asset, row["partition"])
                status = "published" if page["status"] in ("match", "restated") else page["status"]
                assert (shown, state, status) == ("+", signs[row["status"]], row["status"]), row
                assert (page["version"], page["digest"]) == (row["version"], row["digest"])
                told = values(check := site.check(asset, row["partition"]))
                if row["status"] in SEVERITIES:
                    assert check.severity.name == SEVERITIES[row["status"]], row
                    assert told.get("causes", "") in row["note"]
                    assert (told["version"], told["published_digest"]) == (row["version"], row["digest"])
                if row["status"] == "failed":
                    assert "bad day" in told.get("error", "") or "computed again" in told["explanation"]
            if red := {SEVERITIES[row["status"]] for row in own if row["status"] in SEVERITIES}:
                assert site.in_front(asset) == min(red)
            self.compare_checks(asset, own)
        if any(row["version"] for row in rows if row["asset"] == "doubled"):
            assert self.is_blocked or not any(row["not_exported"] for row in rows)
            last = self.instance.get_latest_asset_check_evaluation_record(
                dg.AssetCheckKey(key("export/lake"), "up_to_date")
            )
            assert last.status.name == ("FAILED" if self.is_blocked else "SUCCEEDED")
            assert self.is_blocked or site.materializations("export/lake")
        last = self.instance.get_latest_asset_check_evaluation_record(
            dg.AssetCheckKey(key("history/events"), "no_backdating")
        )
        is_late = any(row["status"] in ("backdated", "mismatch") for row in rows if row["asset"] == "events")
        assert last.status.name == ("FAILED" if is_late else "SUCCEEDED")


STEPS = [
    *("publish", "publish_one_model", "publish_outside", "verify", "fail_and_retry", "break_a_day", "fix", "edit"),
    *("deliver_late", "revoke", "restate", "acknowledge", "cancel", "crash", "delete_a_run", "wipe", "lose_the_export"),
    "erase",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", "1"))))
def test_one_tick_makes_dagster_show_what_status_says(site, tick, seed):
    story = Story(site, seed)
    site.folder.api.ingest()
    for place, step in enumerate(story.random.sample(STEPS, len(STEPS)), 1):
        print(step)
        with suppress(ReplayError):  # such as a repair of nothing
            getattr(story, step)()
        if place % 2 == 0 or place == len(STEPS):
            tick()
            story.compare()
    assert story.is_blocked or tick() == 0
    assert all(site.instance.all_logs(run.run_id) for run in site.instance.get_runs())  # each event can be read
