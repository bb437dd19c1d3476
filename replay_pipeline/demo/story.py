"""The demo: each step is a real Dagster run, and each statement is checked against its results before it is printed."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import dagster as dg
from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from replay_pipeline import clock
from replay_pipeline.api import explaining, queries
from replay_pipeline.api.commands import BackfillResult
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.demo import orders
from replay_pipeline.demo.folder import write_example
from replay_pipeline.errors import BuildError
from replay_pipeline.models.graph import REPRODUCIBLE
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import launch, names
from replay_pipeline.orchestration.check_results import last_evaluation
from replay_pipeline.orchestration.code_location import load_definitions
from replay_pipeline.orchestration.instance import open_instance, prepare_home
from replay_pipeline.runs.explain.text import lines
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.wording import count, short_digest

Cell = tuple[str, str]
_REASON = "An order was missing from the export."


def run(folder: Path, console: Console) -> None:
    """Write the example into a folder and tell its story. The runs are kept there, even if DAGSTER_HOME is set."""
    write_example(folder)
    project = ProjectContext.load(folder)
    with open_instance(prepare_home(project.config.own_dagster_home)) as instance:
        story = _Story(project, instance, console)
        story.backfill()
        story.rerun()
        story.correct()
        story.backdate()
        story.explain()
        story.restate()
        story.plan()
    unset = "env -u DAGSTER_HOME " if os.environ.get("DAGSTER_HOME") else ""
    console.print("\nTo see these runs and checks in Dagster:", highlight=False)
    console.print(Text(f"   {unset}replay -C {shlex.quote(str(folder))} ui", "bold"), soft_wrap=True)


class _Story:
    def __init__(self, project: ProjectContext, instance: dg.DagsterInstance, console: Console) -> None:
        self._project = project
        self._config = project.config
        self._instance = instance
        self._console = console
        self._assets = project.graph().order
        self._days = project.config.calendar.between(None, None, clock.now())
        self._keys = [day.key for day in self._days]
        self._example = next(orders.generate([self._days[0].date]))
        self._lost_day = self._days[-5]

    def backfill(self) -> None:
        self._heading("1. Backfill")
        result = self._launch(self._keys[-2])
        ingested, outcomes = result.ingested, result.outcomes
        _expect(
            _tally(outcomes) == {"published": len(self._assets) * (len(self._keys) - 1)}, "every partition publishes"
        )
        self._say(
            f"{count(len(ingested), 'file')} held {count(sum(each.added for each in ingested), 'version')} of orders. "
            f"Dagster published {count(len(outcomes), 'partition')} of {', '.join(self._assets)}, "
            f"up to {self._keys[-2]}. Each holds only what was known by the end of its day."
        )

    def rerun(self) -> None:
        self._heading("2. Run it again")
        outcomes = self._backfill(self._keys[-2])
        _expect(set(_tally(outcomes)) == {"match"}, "every rerun matches")
        self._say(f"All {len(outcomes)} were computed again, and each digest equals the published one.")
        self._show_checks(red=set())

    def correct(self) -> None:
        self._heading("3. A late correction")
        was, last = self._example, self._days[-1]
        available = last.start + timedelta(hours=9)
        now = replace(was, revision=3, amount=was.amount - 5, shipped=True, available_at=available)
        orders.write(self._config.root / "data" / "correction.csv", [now])
        outcomes = self._backfill()
        past = [outcome for outcome in outcomes if outcome.partition != last.key]
        _expect(set(_tally(past)) == {"match"}, "a late correction changes no past partition")
        amounts = [self._amount(was.order_id, key) for key in self._keys[-2:]]
        _expect(amounts == [was.amount, now.amount], "the correction counts from the day that it arrived")
        self._say(
            f"Order {was.order_id} of {was.placed_at.date()} is corrected on {last.key}. "
            f"The new partition {last.key} has its amount as {amounts[1]}; {self._keys[-2]} still has {amounts[0]}, "
            f"and all {len(past)} past partitions match."
        )

    def backdate(self) -> None:
        self._heading("4. A backdated row")
        placed = self._lost_day.start + timedelta(hours=15)
        due = placed + timedelta(days=2)
        lost = orders.Order("A-0999", 1, "west", Decimal("480.00"), placed, due, False, placed)
        orders.write(self._config.root / "data" / "lost_order.csv", [lost])
        self._backfill()
        self._say(
            f"A file arrives today with order {lost.order_id}, and claims that it was known on {self._lost_day.key}. "
            f"That changes the orders from then on, that day's revenue, and what was overdue from {due.date()}."
        )
        self._show_checks(
            red={
                *(("orders", day.key) for day in self._days if day.cutoff >= lost.available_at),
                ("daily_revenue", self._lost_day.key),
                *(("overdue_orders", day.key) for day in self._days if day.cutoff > due),
            }
        )

    def explain(self) -> None:
        self._heading("5. The red check explains itself")
        check = self._check("daily_revenue", self._lost_day.key)
        assert check is not None
        metadata = {name: value.value for name, value in check.metadata.items()}
        _expect(metadata["causes"] == "backdated_input", "the cause is the backdated input")
        _expect("lost_order.csv" in str(metadata["explanation"]), "the check names the file")
        self._say(
            f"{check.asset_key.to_user_string()}, {check.partition}: {check.description}\n{metadata['explanation']}"
        )
        sample = check.metadata["differing_rows"]
        assert isinstance(sample, dg.TableMetadataValue)
        self._show(_table([dict(record.data) for record in sample.records]))
        self._bridge(self._lost_day.key)

    def _bridge(self, key: str) -> None:
        bridge = explaining.explain(self._project, "daily_revenue", key, {"region": "west"})
        (step,) = bridge.steps
        (row,) = step.source_rows
        _expect(bool(row.after and row.after["order_id"] == "A-0999"), "the lost order is the row that did it")
        self._say(f"\n`replay explain daily_revenue {key} region=west` goes from the old figure to the new:")
        self._say("\n".join(lines(bridge, self._config.calendar.zone, min(self._console.width, 100) - 3)))

    def restate(self) -> None:
        self._heading("6. Restate")
        key, definitions = self._lost_day.key, load_definitions(self._config.root)
        job = definitions.resolve_job_def(names.prefixed(self._config, "restate"))
        restated = launch.execute(
            job, self._instance, {"from": key, "reason": _REASON}
        ).get_asset_materialization_events()
        self._say(
            f"The job {job.name} published a second version of {count(len(restated), 'partition')}, with a reason."
        )
        self._show_checks(red=set())
        versions = [queries.show(self._project, "daily_revenue", key, number).to_pylist() for number in (1, 2)]
        totals = [sum(row["revenue"] for row in rows) for rows in versions]
        _expect(totals[1] - totals[0] == self._amount("A-0999", key), "the versions differ by the lost order")
        log = self._project.view().ledger(key)
        entries = [entry for entry in log.entries if "daily_revenue" in entry.versions]
        self._say(f"Both versions of daily_revenue for {key} are kept:")
        rows = [
            {"version": each.version, "revenue": total, "digest": short_digest(each.digest), "reason": entry.reason}
            for entry, each, total in zip(entries, log.versions("daily_revenue"), totals, strict=True)
        ]
        self._show(_table(rows))
        self._report(definitions)

    def plan(self) -> None:
        self._heading("7. Plan an edit")
        file = self._config.root / "models" / "daily_revenue.sql"
        sql = file.read_text()
        file.write_text(sql.replace("GROUP BY", "  AND amount < 400\nGROUP BY"))
        try:
            job = load_definitions(self._config.root).resolve_job_def(names.prefixed(self._config, "plan"))
            events = launch.execute(job, self._instance).all_events
        finally:
            file.write_text(sql)
        (metadata,) = [each.step_output_data.metadata for each in events if each.is_successful_output]
        (sample,) = (each for each in metadata.values() if isinstance(each, dg.TableMetadataValue))
        _expect([name for name in metadata if ": " in name] == ["daily_revenue: changed"], "the edit changes one model")
        self._say(
            f"What if daily_revenue left out orders of 400 or more? The job {job.name} ran that edit on the published "
            f"history, and stored nothing. {metadata['summary'].value}"
        )
        self._say(f"It changes {metadata['daily_revenue: changed'].value}.")
        self._show(_table([dict(record.data) for record in sample.records]))

    def _report(self, definitions: dg.Definitions) -> None:
        job = definitions.resolve_job_def("shop_report")
        (written,) = launch.execute(job, self._instance).get_asset_materialization_events()
        metadata = written.step_materialization_data.materialization.metadata
        days, file = metadata["dagster/row_count"].value, Path(str(metadata["file"].value))
        _expect(days == len(self._days), "the report covers every day")
        self._say(f"An ordinary pandas asset read the warehouse, and wrote {days} days to {file.name}.")

    def _backfill(self, end: str | None = None) -> list[Outcome]:
        return self._launch(end).outcomes

    def _launch(self, end: str | None) -> BackfillResult:
        return launch.backfill(self._project, Selection(end=end), RunOptions(), home=self._config.own_dagster_home)

    def _amount(self, order_id: str, key: str) -> Decimal:
        rows = queries.show(self._project, "orders", key).to_pylist()
        return next(Decimal(row["amount"]) for row in rows if row["order_id"] == order_id)

    def _check(self, asset: str, key: str) -> dg.AssetCheckEvaluation | None:
        check = dg.AssetCheckKey(names.asset_key(self._config, asset), REPRODUCIBLE)
        return last_evaluation(self._instance, check, key)

    def _show_checks(self, red: set[Cell]) -> None:
        """The check of each asset and partition, as Dagster has it."""
        checks = {(asset, key): self._check(asset, key) for asset in self._assets for key in self._keys}
        passed = {cell: check.passed for cell, check in checks.items() if check}
        _expect({cell for cell, green in passed.items() if not green} == red, "exactly the affected checks are red")
        marks = {True: Text("ok", "green"), False: Text("XX", "bold white on red"), None: Text(" .", "dim")}
        grid = Table(
            REPRODUCIBLE, *(key[-2:] for key in self._keys), box=None, padding=(0, 1, 0, 0), header_style="dim"
        )
        for asset in self._assets:
            grid.add_row(asset, *(marks[passed.get((asset, key))] for key in self._keys))
        self._show(grid)

    def _heading(self, text: str) -> None:
        self._console.print(Text(f"\n{text}", "bold"))

    def _say(self, text: str) -> None:
        self._show(Text(text))

    def _show(self, what: RenderableType) -> None:
        self._console.print(Padding(what, (0, 0, 0, 3), expand=False), width=min(self._console.width, 100))


def _table(rows: Sequence[Mapping[str, object]]) -> Table:
    table = Table(*rows[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*(Text("" if value is None else str(value)) for value in row.values()))
    return table


def _tally(outcomes: Sequence[Outcome]) -> Counter[str]:
    return Counter(outcome.status for outcome in outcomes)


def _expect(holds: bool, claim: str) -> None:
    if not holds:
        raise BuildError(
            f"The demo expected that {claim}, and the results say otherwise.", "This is a bug; please report it."
        )
