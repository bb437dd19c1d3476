"""Six days, and a close of every three that sums them."""

from replay_pipeline_tests.support import tuples

DAYS = [f"2026-01-0{day}" for day in range(1, 7)]
CLOSES = ["close.2026-01-01", "close.2026-01-04"]
# The closes are 7 and 56.
ROWS = [f"e{place},1,{day}T10:00,{2**place}" for place, day in enumerate(DAYS)]
LATE = "late,1,2026-01-02T09:00,100"
CLOSE = '[calendars.close]\ncadence = "0 0 1,4,7 * *"\n[models.rollup]\ncalendars = ["close"]\n'
SETTLED = '[calendars.settled]\ncutoff_offset = "1d"\n[models.daily]\ncalendars = ["base", "settled"]\n'
DAILY = "SELECT sum(amount) AS total FROM events WHERE available_at >= $window_start AND available_at < $window_end"
ROLLUP = "SELECT sum(total)::BIGINT AS total FROM base.daily\nWHERE _window_start >= $window_start"


def with_close(folder, tables="", **project):
    folder.with_events(*ROWS, tables=CLOSE + tables, **{"end": DAYS[-1]} | project)
    (folder.root / "models/totals.sql").unlink()
    folder.write("models/daily.sql", DAILY)
    folder.write("models/rollup.sql", ROLLUP)
    return folder


def closes(folder, model="rollup"):
    """The total and the version of each."""
    return tuples(folder.api.query(f"SELECT total, _version FROM close.{model} ORDER BY _partition", published=True))


def by_status(outcomes, asset):
    return {each.partition: each.status for each in outcomes if each.asset == asset}
