"""The report's bridge for each restatement."""

import re

from replay_pipeline_tests.analysis.test_report import report
from replay_pipeline_tests.runs.helpers import DAILY, LATE, corrupt, edit, newest


def test_each_restatement_has_a_bridge_from_its_own_version(folder):
    folder.with_events(*DAILY).backfill()
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    edit(folder, "models/totals.sql", "sum(amount)", "sum(amount) - 25")
    folder.api.restate(all=True, reason="first")
    folder.deliver("later.csv", "e0,2,2026-01-02,8")
    folder.api.ingest()
    folder.api.restate(all=True, reason="second")
    page = report(folder)
    first = "the sum of total version 1 31 edit of totals -25 events: data/late.csv +100 version 2 106"
    assert first in page.text
    assert "the sum of total version 2 106 events: data/later.csv +7 version 3 113" in page.text
    bars = re.findall(r'class="(\w+)"><td>[^<]*</td>\s*<td><span style="margin-left:(\S+)%;width:(\S+)%', page.html)
    assert bars[-4:] == [
        ("end", "25.0", "0.0"),
        ("down", "0.0", "25.0"),
        ("up", "0.0", "100.0"),
        ("end", "100.0", "0.0"),
    ]
    corrupt(folder, newest(folder, "totals", "2026-01-05").files[0])
    assert (first in (text := report(folder).text), "version 3 113" in text) == (True, False)
