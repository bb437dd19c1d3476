"""Small histories with their right answers."""

from datetime import UTC, datetime
from itertools import permutations

import pytest
import time_machine

from replay_pipeline.errors import ProjectError, UsageError
from replay_pipeline_tests.intake.helpers import amounts, drop, ingested, refusal, stock
from replay_pipeline_tests.support import Folder, statuses, tuples

PAYMENTS = """
[sources.events]
path = "data/*.csv"
kind = "log"
key = ["id"]
tenant = "tenant"
revision = "revision"
event_time = "observed_at"
available = { column = "available_at" }
columns = { tenant = "text", id = "text", revision = "integer", observed_at = "timestamp", available_at = "timestamp", amount = "integer" }
"""  # noqa: E501
HEADER = "tenant,id,revision,observed_at,available_at,amount"
ORIGINAL = "T-A,E-01,1,2026-01-01T12:00Z,2026-01-01T12:03Z,20"
CORRECTION = "T-A,E-01,2,2026-01-01T12:00Z,2026-01-01T12:05Z,18"
NEIGHBOUR = "T-B,E-01,1,2026-01-01T12:00Z,2026-01-01T12:03Z,900"


def payments(folder, *rows, **project):
    drop(folder.configure(PAYMENTS, **project), "events.csv", *rows or (ORIGINAL, CORRECTION, NEIGHBOUR), header=HEADER)
    folder.api.ingest()
    return folder.api


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("corrected", [True, False])
def test_a_late_and_corrected_event(folder, order, corrected):
    api = payments(folder, *[ORIGINAL, *[CORRECTION] * corrected, NEIGHBOUR][::order])
    seen = [api.asof("events", f"2026-01-01T12:0{minute}", tenant="T-A")["amount"] for minute in (2, 3, 4, 5)]
    assert [each.to_pylist() for each in seen] == [[], [20], [20], [18 if corrected else 20]]
    assert amounts(folder, "2026-01-01T12:05", "events", tenant="T-B") == {"E-01": 900}


def test_a_late_and_corrected_event_as_partitions_of_a_minute(folder):
    api = payments(folder, cadence="* * * * *", start="2026-01-01-12:02", end="2026-01-01-12:05")
    keys = [outcome.partition for outcome in api.backfill()]
    assert keys == [f"2026-01-01-12:0{minute}" for minute in (2, 3, 4, 5)]
    assert [api.show("events", key, tenant="T-A")["amount"].to_pylist() for key in keys] == [[], [20], [20], [18]]
    assert tuples(api.asof("events", partition=keys[-1], tenant="T-B"), "amount") == [(900,)]


def test_a_late_and_corrected_event_through_the_command(folder):
    drop(folder.configure(PAYMENTS), "events.csv", ORIGINAL, CORRECTION, NEIGHBOUR, header=HEADER)
    folder.replay("ingest")
    (row,) = folder.json("asof", "events", "--at", "2026-01-01T12:04", "--tenant", "T-A")
    assert (row["amount"], row["available_at"]) == (20, "2026-01-01T12:03:00Z")
    assert "valid time" in folder.replay("asof", "events", "--at", "12:61", "--tenant", "T-A", status=2).stderr


@pytest.mark.slow
def test_partitions_follow_availability_and_not_event_time(folder):
    settings = 'event_time = "effective"\nretracted = "gone"'
    columns = 'effective = "date"\nat = "date"\ngone = "boolean"'
    stock(folder, settings, kind="log", available='{ column = "at" }', columns=columns, end="2026-01-25")
    rows = ["a,100,2026-01-01,2026-01-03,", "a,70,2026-01-01,2026-01-20,no", "a,,,2026-01-25,yes"]
    drop(folder, "facts.csv", *rows, "due,1,2026-06-01,2026-01-24,", header="id,amount,effective,at,gone")
    folder.backfill()
    shown = [folder.api.show("stock", f"2026-01-{day:02}")["amount"].to_pylist() for day in (2, 10, 20, 24, 25)]
    assert shown == [[], [100], [70], [70, 1], [1]]
    assert amounts(folder, "2026-01-03T09:00") == {}


@pytest.mark.slow
def test_the_winner_is_the_same_in_all_24_orders(folder):
    """Each order is that of one id's rows, in one file and over four."""
    orders = ["".join(order) for order in permutations("1234")]
    digests = set()
    for files in (1, 4):
        own = Folder(folder.root / str(files))
        project = {"cadence": "30 3 * * *", "start": "2025-12-31", "end": "2025-12-31"}
        stock(own, kind="log", available='{ column = "at" }', columns='at = "timestamp"', **project)
        for file in range(files):
            rows = (f"{id},{value},2026-01-01T0{value}:00" for id in orders for value in id[file::files])
            drop(own, f"{file}.csv", *rows, header="id,amount,at")
        digests.add(own.backfill()[0].digest)
        assert amounts(own, "2026-01-01T03:30") == dict.fromkeys(orders, 3)
    assert len(digests) == 1


@pytest.mark.parametrize(("precedence", "amount"), [("revision", 2), ("availability", 1)])
def test_a_low_revision_that_comes_late(folder, precedence, amount):
    folder.with_events("a,2,2026-01-01T10:00,2", "a,1,2026-01-01T11:00,1", source=f'precedence = "{precedence}"')
    folder.api.ingest()
    assert amounts(folder, "2026-01-01T12:00", "events") == {"a": amount}


def test_a_whole_row_wins_so_an_empty_value_hides_an_older_one(folder):
    folder.with_events("a,1,2026-01-01,6", "a,2,2026-01-03,").api.ingest()
    assert [amounts(folder, day, "events") for day in (2, 3)] == [{"a": 6}, {"a": None}]


def test_a_retracted_row_may_return(folder):
    columns = 'at = "date"\ngone = "boolean"'
    stock(folder, 'retracted = "gone"', kind="log", available='{ column = "at" }', columns=columns)
    for name in ("first.csv", "again.csv"):
        drop(folder, name, "a,5,2026-01-01,0", "a,,2026-01-02,1", "a,5,2026-01-04,0", header="id,amount,at,gone")
    assert [result.added for result in folder.api.ingest()] == [3, 0]
    assert [amounts(folder, day).get("a") for day in (1, 2, 3, 4)] == [5, None, None, 5]


@pytest.mark.slow
def test_the_hosts_zone_plays_no_part(tmp_path):
    digests = []
    for zone in ("UTC", "Asia/Tokyo"):
        folder = Folder(tmp_path / zone)
        folder.with_events(
            "a,1,2025-03-01T23:30-05:00,1", "b,1,2025-03-02T01:00,1", start="2025-03-01", end="2025-03-02"
        )
        outcomes = folder.json("backfill", "--direct", "--select", "events", env={"TZ": zone})
        assert [outcome["rows"] for outcome in outcomes] == [0, 2]
        digests.append(outcomes[1]["digest"])
    assert digests[0] == digests[1]


def test_a_sources_zone_goes_before_the_projects_and_delay_comes_on_top(folder):
    folder.with_events("a,1,2026-01-02,1", source='timezone = "Asia/Tokyo"\ndelay = "1h"', timezone="Europe/Oslo")
    folder.api.ingest()
    assert amounts(folder, "2026-01-02T16:59:59.999998", "events") == {}
    assert amounts(folder, "2026-01-02T16:59:59.999999", "events") == {"a": 1}


def test_a_repeated_wall_time_needs_the_setting_ambiguous(folder):
    folder.with_events("a,1,2025-11-02 01:30,1", timezone="America/New_York")
    assert "ambiguous" in refusal(folder)
    assert ingested(folder.with_events(source='ambiguous = "later"', timezone="America/New_York")) == ["stored"]
    assert [len(folder.api.asof("events", f"2025-11-02T0{hour}:30Z")) for hour in (5, 6)] == [0, 1]


def test_the_ends_of_time_are_usable(folder):
    folder.with_events("a,1,0001-01-02,1", "b,1,9999-12-31,2", source='delay = "30d"\nmax_silence = "1d"')
    folder.deliver("second.csv", "c,1,9999-12-31,3")
    folder.deliver("third.csv", "d,,9999-12-31,3")
    assert ingested(folder) == ["stored", "stored", "refused"]
    assert amounts(folder, "9999-12-30", "events") == {"a": 1}


def test_a_repeat_keeps_its_first_receipt_and_counts_from_the_earlier_availability(folder):
    folder.with_events("a,1,2026-01-03T00:00,5", source="stamps = true")
    first = datetime(2026, 2, 1, tzinfo=UTC)
    with time_machine.travel(first, tick=False):
        folder.api.ingest()
    folder.deliver("later.csv", "a,1,2026-01-04T00:00,5")
    folder.deliver("sooner.csv", "a,1,2026-01-02T00:00,5")
    folder.api.ingest()
    sooner = datetime(2026, 1, 2, tzinfo=UTC)
    assert tuples(folder.api.asof("events", "2026-01-05")) == [("a", 1, sooner, 5, sooner, first)]
    assert tuples(folder.api.history("events"), "_file") == [("data/sooner.csv",)]


@pytest.mark.slow
def test_received_by_and_partition_look_at_the_history_as_it_was(folder):
    folder.with_events("a,1,2026-01-01,5")
    with time_machine.travel(datetime(2026, 2, 1, tzinfo=UTC), tick=False):
        folder.backfill()
    folder.deliver("late.csv", "a,2,2026-01-01,6")
    with time_machine.travel(datetime(2026, 2, 3, tzinfo=UTC), tick=False):
        folder.api.ingest()
    held = [amounts(folder, 2, "events", received_by=by) for by in ("2026-01-31", "2026-02-01T00:00", "2026-02-03")]
    assert held == [{}, {"a": 5}, {"a": 6}]
    assert amounts(folder, None, "events", partition="2026-01-02") == {"a": 5}
    assert len(folder.api.history("events", {"id": "a"}, received_by="2026-02-02")) == 1
    sql = "SELECT amount, (SELECT total FROM totals) AS total, $partition_date::TEXT AS day FROM events"
    assert tuples(folder.api.query(sql, partition="2026-01-02")) == [(5, 5, "2026-01-02")]
    folder.api.restate("2026-01-02", "2026-01-02", reason="late")
    assert [amounts(folder, None, "events", partition="2026-01-02", version=n) for n in (1, 2)] == [{"a": 5}, {"a": 6}]
    assert tuples(folder.api.query(sql, partition="2026-01-02", version=1)) == [(5, 5, "2026-01-02")]


def test_a_source_with_no_history_has_columns_and_no_rows(folder):
    api = folder.with_events().api
    snapshot = api.asof("events", "2026-01-02")
    assert (len(snapshot), snapshot.column_names) == (0, ["id", "revision", "available_at", "amount"])
    assert len(api.history("events", {"id": "a"})) == len(api.deliveries("events")) == 0
    assert tuples(api.query("SELECT count(*) AS n FROM events", "2026-01-02")) == [(0,)]
    assert not (folder.root / ".replay").exists()


def test_history_finds_rows_by_exact_value(folder):
    api = folder.with_events("a,1,2026-01-01,2", "a,2,2026-01-02T08:00,3", "b,1,2026-01-01,").api
    api.ingest()

    def found(**where):
        return tuples(api.history("events", where), "id", "revision")

    assert found(amount="2") == found(available_at="2026-01-02T08:00") == [("a", 1), ("a", 2)]
    assert found(amount="1.5") == []
    assert found(amount="") == found(id="b", available_at="2026-01-01") == [("b", 1)]
    with pytest.raises(UsageError, match="Did you mean 'amount'"):
        found(amont=1)
    with pytest.raises(UsageError, match="'two' is not a value of amount, which is integer"):
        found(amount="two")


def test_history_does_not_round_a_decimal_into_a_match(folder):
    drop(stock(folder, columns='price = "decimal(38,2)"'), 1, "a,1,1.01", header="id,amount,price")
    folder.api.ingest()
    assert [len(folder.api.history("stock", {"price": price})) for price in ("1.010", "1.005")] == [1, 0]


@pytest.mark.parametrize(
    ("sql", "options", "message"),
    [
        ("FROM events", {}, "--at TIME"),
        ("FROM evnts", {"at": "2026-01-01"}, "Did you mean 'events'"),
        ("FROM totals", {"at": "2026-01-01"}, "--published"),
        ("SELECT nothing FROM events", {"at": "2026-01-01"}, "nothing"),
        ("SELECT $window_start", {"at": "2026-01-01"}, "--partition KEY"),
        ("FROM events", {"at": "2026-01-01", "partition": "2026-01-01"}, "Leave out --at"),
        ("FROM events", {"at": "2026-01-01", "version": 1}, "Add --partition"),
        ("FROM events", {"partition": "2026-01-01"}, "not published"),
        ("FROM events", {"at": "2026-01-01", "tenant": "T-A"}, "no tenant column"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(folder, sql, options, message):
    with pytest.raises(UsageError, match=message):
        folder.with_events().api.query(sql, **options)


def test_a_source_with_tenants_needs_a_scope(folder):
    api = payments(folder)
    total = "SELECT sum(amount) AS total FROM events"
    for ask in (lambda: api.asof("events", "2026-01-01"), lambda: api.query(total, "2026-01-01")):
        with pytest.raises(UsageError, match="--all-tenants"):
            ask()
    with pytest.raises(UsageError, match="contradict"):
        api.asof("events", "2026-01-01", tenant="T-A", all_tenants=True)
    assert tuples(api.query(total, "2026-01-01", all_tenants=True)) == [(918,)]
    assert tuples(api.query(total, "2026-01-01", tenant="T-B")) == [(900,)]
    assert len(api.asof("events", "2026-01-01", tenant="x') OR ('1' = '1")) == 0


@pytest.mark.slow
def test_no_command_or_model_sees_beyond_the_projects_scope(folder):
    folder.write("models/copy.sql", "FROM events")
    api = payments(folder, tenants=["T-A"])
    api.backfill()
    answers = [
        api.asof("events", "2026-01-01"),
        api.asof("events", "2026-01-01", all_tenants=True),
        api.history("events", {"id": "E-01"}),
        api.query("FROM events", "2026-01-01", all_tenants=True),
        api.query("FROM copy", published=True),
        api.show("events", "2026-01-01"),
        api.show("copy", "2026-01-01"),
    ]
    assert [set(answer["tenant"].to_pylist()) for answer in answers] == [{"T-A"}] * len(answers)
    with pytest.raises(UsageError, match="outside this project's scope"):
        api.asof("events", "2026-01-01", tenant="T-B")
    drop(folder, "other.csv", NEIGHBOUR.replace("900", "901"), header=HEADER)
    message = refusal(folder)
    assert "line 2" in message
    assert "T-B" not in message
    assert "90" not in message
    drop(folder, "other.csv", NEIGHBOUR.replace("E-01", "E-02"), header=HEADER)
    assert [result.backdated for result in api.ingest()] == [[], []]


def test_the_scope_may_grow_and_reruns_keep_the_recorded_one(folder):
    payments(folder, tenants=["T-A"]).backfill("2026-01-01", "2026-01-01")
    api = payments(folder, tenants=["T-A", "T-B"])
    outcomes = api.backfill("2026-01-01", "2026-01-02")
    assert (statuses(outcomes), [outcome.rows for outcome in outcomes]) == (["match", "published"], [1, 2])
    assert tuples(api.asof("events", partition="2026-01-01"), "tenant") == [("T-A",)]
    with pytest.raises(UsageError, match="published for other tenants"):
        api.asof("events", partition="2026-01-01", tenant="T-B")
    with pytest.raises(ProjectError, match="grow but not shrink"):
        payments(folder, tenants=["T-A"])
