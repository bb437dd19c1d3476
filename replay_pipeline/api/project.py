"""The verbs for Python programs, with DataFrames out."""

import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

import pandas as pd
import pyarrow as pa

from replay_pipeline.api import tables
from replay_pipeline.api.opened import Location, Names
from replay_pipeline.api.verbs import Verbs
from replay_pipeline.compute.frames import to_frame

P = ParamSpec("P")
R = TypeVar("R")


def _framed(
    verb: Callable[Concatenate[Verbs, P], R], tabulate: Callable[[R], pa.Table] = lambda table: table
) -> Callable[Concatenate["Project", P], pd.DataFrame]:
    @wraps(verb)
    def method(project: "Project", /, *args: P.args, **kwargs: P.kwargs) -> pd.DataFrame:
        return project._frame(tabulate(verb(project.verbs, *args, **kwargs)))

    return method


class Project:
    """A project folder. Its methods are the commands of `replay`, and each returns a DataFrame.

    Findings are rows of the result: a refused file, a mismatch, a failed model. Bad usage, a bad project and an
    unusable store raise a `ReplayError`.
    """

    def __init__(self, verbs: Verbs) -> None:
        self.verbs = verbs

    @classmethod
    def load(cls, path: Location = ".") -> Self:
        """Read and validate the project file in a folder."""
        return cls(Verbs.load(path))

    @property
    def name(self) -> str:
        return self.verbs.config.name

    @property
    def root(self) -> Path:
        return self.verbs.config.root

    def __repr__(self) -> str:
        return f"Project.load({str(self.root)!r})"

    check = _framed(Verbs.check)
    ingest = _framed(Verbs.ingest, tables.of_ingested)
    revoke = _framed(Verbs.revoke, tables.of_revoked)
    deliveries = _framed(Verbs.deliveries)
    asof = _framed(Verbs.asof)
    query = _framed(Verbs.query)
    history = _framed(Verbs.history)
    verify = _framed(Verbs.verify, tables.of_outcomes)
    restate = _framed(Verbs.restate, tables.of_outcomes)
    acknowledge = _framed(Verbs.acknowledge, tables.of_outcomes)
    status = _framed(Verbs.status)
    show = _framed(Verbs.show)
    log = _framed(Verbs.log)
    diff = _framed(Verbs.diff, lambda difference: difference.table)
    join = _framed(Verbs.join)
    leakage = _framed(Verbs.leakage, lambda leakage: leakage.table)
    leakage_summary = _framed(Verbs.leakage, lambda leakage: leakage.summary)
    probe = _framed(Verbs.probe, tables.of_findings)
    fsck = _framed(Verbs.fsck, tables.of_inspection)
    revisions = _framed(Verbs.revisions, lambda revisions: revisions.table())

    def report(self, output: Location = "report.html", *, tenant: Names = None) -> Path:
        """Write one self-contained HTML page on the whole project, and return its path."""
        return self.verbs.report(output, tenant=tenant)

    def backfill(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        ingest: bool = True,
        allow_gaps: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> pd.DataFrame:
        """Ingest, then publish what is missing and rerun what is there, with no Dagster run.

        A refused or backdated delivery is reported as a warning.
        """
        for result in self.verbs.ingest(self.verbs.sources_for(start, end, select)) if ingest else ():
            if result.warning:
                warnings.warn(result.warning, stacklevel=2)
        outcomes = self.verbs.backfill(start, end, select, allow_gaps=allow_gaps, workers=workers, scheduler=scheduler)
        return self._frame(tables.of_outcomes(outcomes))

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        frame = to_frame(table, self.verbs.config.settings.project.timezone)
        for field in table.schema:
            if pa.types.is_list(field.type) and pa.types.is_string(field.type.value_type):
                frame[field.name] = pd.Series(table[field.name].to_pylist(), dtype=object)
        return frame
