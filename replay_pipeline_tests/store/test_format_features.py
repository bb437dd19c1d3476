"""A store that has taken up every feature. Commands wrote it in January 2026, in this order:

1. `stock` was polled on January 1 to 4. Row 2 was gone on the second, and back on the third with another note.
2. January 1 to 4 were published, and Friday, January 2 on the calendar `desk`, which added `totals` for January 5.
3. Ann was erased from `sales`. That source was then renamed to `payments`, and reread with its ids as text.
4. Payment 8 came late, and was restated. Then the store was compacted.

Never write it again. For a new feature, add another store beside it.
"""

import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from math import fsum
from pathlib import Path

import pytest

from replay_pipeline.store.format import FEATURES
from replay_pipeline_tests.runs.helpers import DAYS, from_warehouse, shown
from replay_pipeline_tests.store.formats import copy_project
from replay_pipeline_tests.support import statuses, tuples

FRIDAY = "desk.2026-01-02"
EARLY = [0.1, 0.2, 0.3, 0.3]  # the payments of January 1 to 3, without Ann's


@pytest.fixture
def folder(folder):
    return copy_project("format_2_features", folder)


def test_each_feature_is_in_a_stored_project():
    assert {file.name for file in Path(__file__).parent.glob("format_*/store/features/*")} == FEATURES


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, {"pinned": True}, {"plain": True}], ids=["today", "pinned", "plain"])
def test_it_is_whole_and_gives_the_recorded_digests(folder, how):
    api = folder.api
    assert api.fsck().damage == []
    outcomes = api.verify(**how)
    assert statuses(outcomes) == ["match"] * 29
    assert {each.version for each in outcomes} == {1, 2}


def test_its_sources_have_their_rows(folder):
    api = folder.api
    notes = [tuples(api.show("stock", day), "id", "note") for day in DAYS[:3]]
    assert notes == [[(1, ""), (2, "old")], [(1, "")], [(1, ""), (2, "new")]]
    assert [tuples(api.show("rates", day), "currency", "fixed_at", "rate") for day in DAYS[1:3]] == [
        [("NOK", datetime(2026, 1, 1, 16), Decimal("11.50")), ("SEK", datetime(2026, 1, 1, 16), Decimal("10.75"))],
        [("NOK", datetime(2026, 1, 3, 16), Decimal("11.80"))],
    ]
    assert api.show("payments", DAYS[3], version=1)["id"].to_pylist() == [1, 2, 3, 6]
    assert api.asof("payments", DAYS[3])["id"].to_pylist() == ["1", "2", "3", "6", "8"]


def test_its_models_have_their_rows(folder):
    api = folder.api
    assert fsum(EARLY[:3]) == 0.6 != 0.1 + 0.2 + 0.3
    assert shown(folder, "totals", "total", version=1) == [fsum(EARLY[:2]), 0.6, *[fsum(EARLY)] * 3]
    # Di and Ed paid the same, and Di has the lower id.
    assert shown(folder, "totals", "largest") == [f"{name}@example.com" for name in ("cy", "di", "di", "gus", "gus")]
    paid = [[seat for seat, is_paid in tuples(api.show("seats", day), "seat", "paid") if is_paid] for day in DAYS[:4]]
    assert paid == [[1, 2], [1, 2, 3], [1, 2, 3, 6], [1, 2, 3, 6, 8]]
    assert tuples(api.show("notes", DAYS[2])) == [("",), ("new",)]
    assert [tuples(api.show("close", FRIDAY, version=version)) for version in (1, 2)] == [
        [(3, highest, date(2026, 1, 5))] for highest in (fsum(EARLY), fsum([*EARLY, 2]))
    ]
    assert ("restated", "payment 8 came late") in tuples(api.log("close", FRIDAY), "status", "reason")


@pytest.mark.slow
def test_it_can_be_written_to(folder):
    with closing(sqlite3.connect(folder.root / "shop.db")) as database:
        database.executescript(
            "CREATE TABLE stock (id, note, seen); INSERT INTO stock VALUES (1, '', '2026-01-01 08:00'), "
            "(2, 'new', '2026-01-01 07:00'), (3, 'more', '2026-01-05 09:00')"
        )
    rows = "4,2026-01-06 10:00,ann@example.org,64\n9,2026-01-06 11:00,hal@example.com,4\n"
    folder.write("data/payments/next.csv", f"id,paid_at,payer,amount\n{rows}")
    assert statuses(folder.backfill(DAYS[4], DAYS[4], "notes")) == ["published"] * 2
    assert set(statuses(folder.api.backfill(DAYS[4], DAYS[4], calendar="desk"))) == {"published"}
    api = folder.api
    assert tuples(api.show("notes", DAYS[4])) == [("",), ("more",), ("new",)]
    # January 6 is a holiday, so Monday's window holds it, and the cutoff is the end of January 7. Ann stays erased.
    assert tuples(api.show("close", "desk.2026-01-05")) == [(2, fsum([*EARLY, 2, 4]), date(2026, 1, 7))]
    assert from_warehouse(folder, "SELECT total FROM latest_desk.totals") == [(fsum([*EARLY, 2, 4, 8]),)]
    assert api.fsck().damage == []
