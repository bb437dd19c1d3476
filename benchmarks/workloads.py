"""Synthetic projects to measure on.

Payments happen evenly over the days from 1995, 2015 or 2025 on. Each has 1 to 4 revisions, 2.5 on average; the first
arrives within two hours, and each later one up to ten days after the one before. An account has 20 payments.
"""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

PROJECT = """\
[project]
name = "bench"
start = "{start}"
end = "{end}"

[sources.payments]
path = "{path}"
kind = "log"
key = ["id"]
event_time = "event_time"
revision = "revision"
available = {{ column = "available_at" }}
{retracted}
[sources.payments.columns]
id = "integer"
account = "integer"
event_time = "timestamp"
revision = "integer"
available_at = "timestamp"
region = "text"
amount = "float"
{deleted}"""
MODEL = "SELECT region, count(*) AS n, sum(amount) AS total FROM payments GROUP BY region\n"


@dataclass(frozen=True)
class Workload:
    """With `hot`, one account holds a fifth of all versions and decisions. With `retractions`, 5% are withdrawn.

    `spacing` is the step from one account's number to the next.
    """

    facts: int
    days: int = 365
    hot: bool = False
    retractions: bool = False
    spacing: int = 1

    @property
    def start(self) -> date:
        return date(2025 if self.days <= 365 else 2015 if self.days <= 3651 else 1995, 1, 1)

    def day(self, number: int) -> str:
        return str(self.start + timedelta(days=number))

    def write(self, folder: Path, path: str = "log.parquet") -> Path:
        """The project, with `log.parquet` and `decisions.parquet`. `path` is what its source reads."""
        (folder / "models").mkdir(parents=True)
        (folder / "models" / "totals.sql").write_text(MODEL)
        (folder / "replay.toml").write_text(
            PROJECT.format(
                start=self.start,
                end=self.day(self.days - 1),
                path=path,
                retracted='retracted = "deleted"\n' * self.retractions,
                deleted='deleted = "boolean"\n' * self.retractions,
            )
        )
        seconds, origin = self.days * 86400, f"TIMESTAMP '{self.start}'"
        lag = "(60 + hash(i, 2) % 7200 + (revision - 1) * (3600 + hash(i, 3) % 864000))"
        with duckdb.connect() as db:
            db.sql(f"""
                SELECT i AS id, {self._account(1)} AS account,
                    {origin} + to_microseconds((i * ({seconds}e6 / {self.facts}))::BIGINT) AS event_time,
                    revision, event_time + to_seconds({lag}::BIGINT) AS available_at,
                    'r' || account % 50 AS region, hash(i, revision) % 100000 / 100.0 AS amount
                    {", revision = 4 AND hash(i, 4) % 5 = 0 AS deleted" * self.retractions}
                FROM range({self.facts}) AS facts(i) JOIN range(1, 5) AS revisions(revision) ON revision <= 1 + i % 4
                ORDER BY available_at
            """).write_parquet(str(folder / "log.parquet"))
            db.sql(f"""
                SELECT i AS decision_id, {self._account(9)} AS account,
                    {origin} + to_seconds((hash(i, 8) % {seconds})::BIGINT) AS decided_at
                FROM range({self.facts // 2}) AS decisions(i)
            """).write_parquet(str(folder / "decisions.parquet"))
        return folder

    def by_day(self, folder: Path, days_a_file: int) -> None:
        """The project, with its log dealt out to `drops/` by the day of availability. The last is `last.parquet`."""
        log = pq.read_table(self.write(folder, "drops/*.parquet") / "log.parquet")
        days = [(each.date() - self.start).days for each in log["available_at"].to_pylist()]
        (folder / "drops").mkdir()
        for day in range(0, self.days, days_a_file):
            first, end = (bisect_left(days, each) for each in (day, min(day + days_a_file, self.days)))
            name = "last" if day == self.days - 1 else f"drops/{day:05}"
            pq.write_table(log.slice(first, end - first), folder / f"{name}.parquet")

    def _account(self, salt: int) -> str:
        account = f"(hash(i, {salt}) % {self.facts // 20})::BIGINT * {self.spacing}"
        return f"CASE WHEN {self.hot} AND i % 5 = 0 THEN 0 ELSE {account} END"


def split(folder: Path, files: int, kind: str) -> None:
    """Deal the log out to `drops/`, in order of availability."""
    with duckdb.connect() as db:
        part = f"lpad(ntile({files}) OVER (ORDER BY available_at)::VARCHAR, 5, '0')"
        numbered = f"SELECT *, {part} AS part FROM read_parquet($log) ORDER BY available_at"
        db.execute(f"CREATE TABLE numbered AS {numbered}", {"log": str(folder / "log.parquet")})
        (folder / "drops").mkdir()
        for (part,) in db.execute("SELECT DISTINCT part FROM numbered").fetchall():
            target = str(folder / "drops" / f"{part}.{kind}")
            db.execute(
                f"COPY (SELECT * EXCLUDE (part) FROM numbered WHERE part = '{part}') TO $target (FORMAT {kind})",
                {"target": target},
            )
