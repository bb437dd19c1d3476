"""Small projects and readings that the tests of runs, store and warehouse share."""

import duckdb

from replay_pipeline_tests.support import tuples

DAYS = [f"2026-01-0{day}" for day in range(1, 6)]
# One row a day, so the totals are 1, 3, 7, 15 and 31.
DAILY = [f"e{place},1,{day}T10:00,{2**place}" for place, day in enumerate(DAYS)]
LATE = "late,1,2026-01-03T09:00,100"
BALANCE = """
    SELECT coalesce((SELECT balance FROM previous.balance), 0) + coalesce(sum(amount), 0) AS balance
    FROM events WHERE available_at >= $window_start
"""


def with_balance(folder, *rows, **project):
    """`totals`, and a `balance` that is carried from day to day."""
    folder.with_events(*rows, tables='[models.balance.columns]\nbalance = "integer"', **project)
    folder.write("models/balance.sql", BALANCE)
    return folder


def edit(folder, name, old, new):
    file = folder.root / name
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def shown(folder, asset, column, days=DAYS, **options):
    """One value from each partition of a model that returns one row."""
    api = folder.api
    return [api.show(asset, day, **options)[column][0].as_py() for day in days]


def causes(outcomes, asset):
    return [outcome.causes for outcome in outcomes if outcome.asset == asset]


def partition_statuses(folder, asset):
    return [status for (status,) in tuples(folder.api.status(select=asset), "status")]


def stored(folder):
    """The name and bytes of every file in the store."""
    return {name: folder.store.read(name) for name in folder.store.names()}


def newest(folder, asset, day):
    return folder.api.store().ledger(day).latest()[asset]


def corrupt(folder, name):
    """Flip one bit in the middle of a stored file."""
    content = bytearray(folder.store.read(name))
    content[len(content) // 2] ^= 1
    folder.store.write(name, bytes(content))


def from_warehouse(folder, sql):
    with duckdb.connect(folder.root / "warehouse.duckdb", read_only=True) as db:
        return db.execute(sql).fetchall()


def at_progress(api, done, action):
    """Call `action` once, when a run has computed this many partitions and committed none of their batch."""
    waiting = [action]
    api.context.progress = lambda _task, count, _total: waiting.pop()() if waiting and count == done else None
    return api
