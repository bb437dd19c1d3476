import logging
import pickle
import re
import shlex
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import dagster as dg
import pytest

from replay_pipeline import build_definitions
from replay_pipeline.alerts import sending
from replay_pipeline.api import commands
from replay_pipeline.errors import ProjectError, missing_extra
from replay_pipeline.project.listing import portable_config
from replay_pipeline_tests.alerts.inbox import ALERTS, SECRET, Inbox
from replay_pipeline_tests.calendars.helpers import LATE as LATE_ROW
from replay_pipeline_tests.calendars.helpers import SETTLED, with_close
from replay_pipeline_tests.orchestration.helpers import BACKDATED, DAYS, ROWS
from replay_pipeline_tests.support import statuses

pytestmark = pytest.mark.slow
REFUSED, LATE = "shop: a delivery of events was refused", "shop: a delivery of events is backdated"
MISMATCH, OVERDUE = "shop: mismatch (backdated_input)", "shop: a partition is overdue"
BAD = "x,1,2026-01-03T10:00Z,private"
FAILING = "SELECT CASE WHEN count(*) > 1 THEN error('private') END AS total FROM events"


@pytest.fixture
def inbox(monkeypatch):
    with Inbox().running() as running:
        monkeypatch.setenv("TEST_ALERT_URL", running.url)
        yield running


@pytest.fixture
def shop(folder, inbox):
    folder.with_events(*ROWS, tables=ALERTS).write("models/double.sql", "SELECT 2 * total AS total FROM totals")
    return folder


def follow(folder, message, verb, status=0, **filled):
    command = re.search(rf"`replay ({verb}[^`]*)`", message)[1].replace("...", "because")
    folder.replay(*(filled.get(word, word) for word in shlex.split(command)), status=status)


def stored(folder):
    return {name: folder.store.read(name) for name in folder.store.names()}


def test_a_backdated_file_is_one_message_and_all_its_mismatches_another(shop, inbox):
    shop.backfill()
    shop.deliver("late.csv", BACKDATED)
    shop.api.ingest(dry_run=True)
    assert inbox.take() == {}
    shop.replay("backfill", "--direct", "--to", DAYS[3], "--select", "totals", status=1)
    messages = inbox.take()
    assert list(messages) == [LATE, MISMATCH]
    assert "data/late.csv" in messages[MISMATCH]
    shop.backfill()
    follow(shop, messages[LATE], "verify", status=1)
    assert inbox.take() == {}

    shop.api.acknowledge(all=True, reason="known")
    shop.deliver("later.csv", "y,1,2026-01-05T09:00Z,1")
    shop.backfill()
    messages = inbox.take()
    assert list(messages) == [LATE, MISMATCH]
    assert "late.csv" not in messages[LATE]
    follow(shop, messages[LATE], "restate")
    shop.api.acknowledge(all=True, reason="known")
    assert stored(shop)[max(name for name in stored(shop) if name.startswith("alerts/"))] == b'{"events":{}}\n'
    shop.replay("fsck")


def test_an_edit_alerts_from_verify_alone_and_again_when_it_comes_back(shop, inbox):
    shop.backfill()
    original, edited = (shop.root / "models/totals.sql").read_text(), "SELECT 1 AS n, 1 AS total FROM events"
    shop.write("models/totals.sql", edited)
    shop.api.plan()
    shop.api.restate(all=True, reason="try", dry_run=True)
    assert inbox.take() == {}
    for text, expected in ((edited, 1), (edited, 0), (original, 0), (edited, 1)):
        shop.write("models/totals.sql", text)
        shop.api.verify()
        shop.api.verify(pinned=True)
        assert list(inbox.take()) == ["shop: mismatch (code_changed)"] * expected


def test_a_refusal_is_sent_once_by_racing_ingests_and_again_when_it_comes_back(shop, inbox):
    shop.api.ingest()
    shop.deliver("@everyone <!here>.csv", BAD)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: shop.replay("ingest", status=2), range(3)))
    message = inbox.take()[REFUSED]
    assert "private" in message
    assert "@\u200beveryone <\u200b!here>.csv" in message
    shop.deliver("@everyone <!here>.csv", "x,1,2026-01-03T10:00Z,1")
    follow(shop, message, "ingest")
    assert inbox.take() == {}
    file = shop.deliver("@everyone <!here>.csv", BAD)
    shop.api.ingest()
    follow(shop, inbox.take()[REFUSED], "revoke", FILE=file)
    shop.deliver(file.name, BAD + "r")
    shop.api.ingest()
    assert list(inbox.take()) == [REFUSED]
    remembered = b"".join(content for name, content in stored(shop).items() if name.startswith("alerts/"))
    assert b"was refused" in remembered
    assert b"private" not in remembered


def test_a_table_that_is_refused_at_each_poll_is_one_event(folder, inbox):
    source = 'url = "sqlite:///shop.db"\nquery = "SELECT * FROM t"\nkind = "dump"\nkey = ["id"]\navailable = "receipt"'
    folder.configure(f'[sources.events]\n{source}\ncolumns = {{ id = "integer" }}\n{ALERTS}')
    for value in ("a", "b"):
        with closing(sqlite3.connect(folder.root / "shop.db")) as db:
            db.executescript(f"CREATE TABLE IF NOT EXISTS t (id text); INSERT INTO t VALUES ('{value}')")
        assert [each.status for each in folder.api.ingest()] == ["refused"]
    assert list(inbox.take()) == [REFUSED]


def test_a_failed_model_is_one_message_from_a_dagster_run(shop, inbox):
    shop.write("models/totals.sql", FAILING)
    shop.api.launch()
    ((title, message),) = inbox.take().items()
    assert title == "shop: totals failed"
    assert "private" in message
    shop.backfill()
    shop.write("models/totals.sql", FAILING.replace("> 1", "> 9"))
    follow(shop, message, "backfill")
    assert inbox.take() == {}
    shop.write("models/totals.sql", FAILING)
    shop.api.verify()
    assert list(inbox.take()) == [title]
    assert not any(SECRET.encode() in file.read_bytes() for file in shop.root.rglob("*") if file.is_file())


def test_invalid_sql_is_one_message_and_hides_no_overdue_partition(shop, inbox):
    shop.write("models/double.sql", "SELECT nope FROM totals")
    shop.replay("backfill", "--direct", status=2)
    message = inbox.take()["shop: the models cannot be loaded"]
    assert "nope" in message
    commands.check_alerts(shop.api.context, datetime(2026, 2, 1, tzinfo=UTC))
    assert list(inbox.take()) == [OVERDUE]
    shop.write("models/double.sql", "SELECT total FROM totals")
    follow(shop, message, "check")


def test_the_sensor_notices_overdue_partitions_without_a_run(shop, inbox):
    sensor = build_definitions(shop.root).resolve_sensor_def("shop_alert_sensor")

    def tick():
        with dg.DagsterInstance.ephemeral() as instance, dg.build_sensor_context(instance) as context:
            return sensor.evaluate_tick(context).skip_message

    inbox.status = 500
    assert "not sent to URL 1" in tick()
    inbox.status = 200
    tick()
    follow(shop, inbox.take()[OVERDUE], "backfill")
    tick()
    assert inbox.take() == {}


def test_an_outage_is_one_event_and_a_later_one_another(shop, inbox):
    def check(day, hour):
        commands.check_alerts(shop.api.context, datetime(2026, 1, day, hour, tzinfo=UTC))
        return inbox.take()

    assert check(2, 1) == {}
    assert DAYS[0] in check(2, 2)[OVERDUE]
    assert check(3, 2) == {}
    shop.backfill(DAYS[2], DAYS[2])
    assert f"--from {DAYS[3]} --to {DAYS[3]}" in check(5, 2)[OVERDUE]


def test_backfills_report_what_they_skip_as_overdue_once(shop, inbox):
    shop.deliver("bad.csv", BAD)
    for day in DAYS:
        shop.backfill(day, day)
    assert list(inbox.take()) == [REFUSED, OVERDUE]


def test_a_failed_alert_is_retried_for_its_url_alone_and_shows_no_secret(shop, inbox, caplog):
    caplog.set_level(logging.DEBUG)
    with Inbox().running() as second:
        shop.with_events(tables=f'[alerts]\nurls = ["${{TEST_ALERT_URL}}", "{second.url}"]')
        shop.write("models/totals.sql", FAILING)
        second.status = 500
        with pytest.warns(UserWarning, match="not sent to URL 2") as warned:
            assert "published" in statuses(shop.backfill())
        assert list(inbox.take()) == ["shop: totals failed"]
        second.status = 200
        shop.api.verify(DAYS[0], DAYS[0])
        assert (list(second.take()), inbox.take()) == (["shop: totals failed"], {})
    config = shop.api.config
    for text in (caplog.text, warned[0].message, config, pickle.dumps(portable_config(config)), stored(shop)):
        assert SECRET not in str(text)


@pytest.mark.parametrize("fault", ["unset", "invalid", "silent", "extra"])
def test_what_keeps_an_alert_from_being_sent_is_a_warning(shop, inbox, fault):
    shop.deliver("bad.csv", BAD)
    with pytest.MonkeyPatch.context() as patch:
        if fault == "unset":
            patch.delenv("TEST_ALERT_URL")
            words = "TEST_ALERT_URL, which is not set"
        elif fault == "invalid":
            patch.setenv("TEST_ALERT_URL", SECRET)
            words = "does not accept the URL"
        elif fault == "silent":
            patch.setattr(inbox, "status", None)
            patch.setattr(sending, "PATIENCE_SECONDS", 1)
            words = "did not answer"
        else:
            patch.setitem(sys.modules, "apprise", None)
            words = missing_extra("Apprise", "alerts").remedy
        with pytest.warns(UserWarning, match=re.escape(words)) as warned:
            shop.api.ingest()
    assert SECRET not in str(warned[0].message)
    if fault == "unset":
        shop.api.ingest()
        assert list(inbox.take()) == [REFUSED]


def test_a_verify_that_records_nothing_alerts_once(shop, inbox):
    shop.backfill()
    shop.write("models/double.sql", "SELECT 3 * total AS total FROM totals")
    before = stored(shop)
    for _ in range(2):
        shop.replay("verify", "--no-record", status=1)
    assert list(inbox.take()) == ["shop: mismatch (code_changed)"]
    assert stored(shop) == before
    shop.write("models/double.sql", "SELECT 2 * total AS total FROM totals")
    shop.api.verify()
    shop.write("models/double.sql", "SELECT 3 * total AS total FROM totals")
    shop.replay("verify", "--no-record", status=1)
    assert list(inbox.take()) == ["shop: mismatch (code_changed)"]


def test_a_store_that_takes_no_record_of_alerts_still_alerts_once(shop, inbox):
    shop.store.write("alerts", b"in the way")
    shop.deliver("bad.csv", BAD)
    for _ in range(2):
        shop.api.ingest()
    assert list(inbox.take()) == [REFUSED]


def test_machines_that_share_a_bucket_send_one_message(folder, s3, inbox, tmp_path):
    folder.on(s3).with_events(BAD, tables=ALERTS)
    for machine in (folder, folder.copy(tmp_path / "other")):
        machine.api.ingest()
    assert list(inbox.take()) == [REFUSED]


@pytest.mark.parametrize(
    ("table", "words"),
    [(f'url = "{SECRET}"', "Did you mean 'urls'"), ("urls = []", "cannot be empty"), ("urls = [1]", "takes text")],
)
def test_a_wrong_setting_is_explained(folder, table, words):
    with pytest.raises(ProjectError, match=words) as raised:
        folder.with_events(tables=f"[alerts]\n{table}").api.ingest()
    assert SECRET not in str(raised.value)


def test_each_calendar_has_its_own_next_step(folder, inbox):
    with_close(folder, tables=ALERTS + SETTLED).backfill(calendar="base")
    commands.check_alerts(folder.api.context, datetime.now(UTC))
    for command in re.findall("`replay (backfill[^`]*)`", "".join(inbox.take().values())):
        folder.replay(*command.split(), "--direct")
    assert set(folder.api.status()["status"].to_pylist()) == {"published"}
    folder.deliver("late.csv", LATE_ROW)
    folder.api.ingest()
    assert "`--calendar settled --from 2026-01-01 --to 2026-01-06`" in inbox.take()[LATE]
    folder.api.verify(calendar="settled")
    follow(folder, inbox.take()[MISMATCH], "restate")
    assert set(statuses(folder.api.verify(calendar="settled"))) == {"match"}
