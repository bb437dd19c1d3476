"""The real `dbt build`, on the rows of one cutoff."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from replay_pipeline import duck
from replay_pipeline.errors import BuildError
from replay_pipeline.models.dbt import copying
from replay_pipeline.models.dbt.program import Build, Event, create_table, scratch_dbt, table
from replay_pipeline.models.dbt.refusals import excluding
from replay_pipeline.models.dbt.result import Warehouse
from replay_pipeline.models.dbt.rewriting import casts
from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.sql.sandbox import Rows
from replay_pipeline.sql.types import output_columns

_CLOCKS = {
    "TIMESTAMPTZ": ("now", "get_current_timestamp", "transaction_timestamp"),
    "DATE": ("current_date", "today"),
    "TIMESTAMP": ("current_localtimestamp",),
    "TIMESTAMP::TIME": ("current_localtime",),
}
_SHUT_IN = ("Permission Error", "disabled by configuration", "disabled through configuration", "Extension Autoloading")
_OUTSIDE = "needs something outside dbt's scratch folder, which the comparison does not let it reach"


class Skipped(BuildError):
    """dbt did not build a model, since one that it reads failed."""


@dataclass(frozen=True)
class Reference:
    db: duck.Connection
    warehouse: Warehouse
    build: Build

    def rows(self, name: str) -> Rows:
        """With the types that this package would store. Raises BuildError if dbt failed."""
        built, errors = self.warehouse.built[name], self.build.errors
        hooks = (each for each in errors if each.startswith("operation."))
        # One at the end may only have missed a model that was not selected.
        for hook in (each for each in hooks if "on-run-start" in each or _is_shut_in(errors[each])):
            own, remedy = hook.rpartition(".")[2], "the models are right without it"
            raise BuildError(f"dbt's hook {own} {_failed(errors[hook])}", excluding(own, remedy))
        if error := errors.get(built.id):
            remedy = excluding(f"{built.id.split('.')[2]}-hooks", "a hook did that, and it is right without them")
            raise BuildError(f"in dbt, it {_failed(error)}", f"Write a stand-in for it in models/. {remedy}")
        if self.build.statuses.get(built.id) != "success":
            raise Skipped("dbt skips it, since a model that it refers to fails.")
        with duck.contained("what dbt built cannot be read"):
            is_kept = duck.rows(self.db, f"FROM duckdb_tables() WHERE table_name = {duck.text(built.id)}")
            relation = self.db.sql(
                query := f"FROM {table([built.place[0], 'main', built.id] if is_kept else built.place)}"
            )
            columns, expressions = output_columns(list(zip(relation.columns, relation.types, strict=True)), {})
            return Rows(self.db.sql(f"SELECT {', '.join(expressions)} {query}").to_arrow_table(), columns)


def _is_shut_in(error: str) -> bool:
    return any(each in error for each in _SHUT_IN)


def _failed(error: str) -> str:
    return f"{_OUTSIDE if _is_shut_in(error) else 'fails'}: {error}"


@contextmanager
def built_by_dbt(
    setup: Setup,
    warehouse: Warehouse,
    names: Collection[str],
    given: Mapping[str, Rows],
    cutoff: datetime,
    progress: Callable[[int, int], None] | None,
) -> Iterator[Reference]:
    """`names` are models with all of dbt's that they read, and `given` has the rows of the sources and stand-ins."""
    with scratch_dbt(setup, copying.real_tables(setup)) as dbt:
        dbt.make_tables_of(warehouse.ephemeral_files)
        for location in filter(None, (warehouse.built[name].location for name in names)):
            dbt.make_folder_for(location)
        with dbt.attached(warehouse) as db:
            for place, name in (each for each in warehouse.given if each[1] in given):
                rows, own = given[name], f"SELECT {casts(given[name].columns)} FROM _rows"
                with duck.contained(f"{name} cannot be given to dbt"), duck.registered(db, {"_rows": rows.table}):
                    create_table(db, place, f"SELECT {warehouse.selects.get(name, '*')} FROM ({own})")
            for database in (
                {setup.profile.database.lower(), *warehouse.databases} if setup.settings.clock == "cutoff" else ()
            ):
                _stop_clock(db, database, cutoff)
        done: set[str] = set()

        def count(event: Event) -> None:
            if progress and event["info"]["name"] == "NodeFinished":
                done.add(event["data"]["node_info"]["unique_id"])
                progress(min(len(done), len(names)), len(names))

        dbt.on_event, selectors = count, {name: warehouse.built[name].selector for name in names}
        if first := [name for _, name in warehouse.copies if name in names]:
            dbt.make([selectors[name] for name in warehouse.first if name in names])
            dbt.fill_copies(warehouse, first)
        if rest := [each for name, each in selectors.items() if warehouse.built[name].id not in dbt.build.statuses]:
            dbt.make(rest)
        with dbt.attached(warehouse) as db:
            yield Reference(db, warehouse, dbt.build)


def _stop_clock(db: duck.Connection, database: str, cutoff: datetime) -> None:
    """A macro hides DuckDB's function of its name. So dbt's SQL stays as it is, whereas this package rewrites it."""
    for kind, functions in _CLOCKS.items():
        for function in functions:
            db.execute(f"CREATE MACRO {table([database, 'main', function])}() AS {duck.instant(cutoff)}::{kind}")
