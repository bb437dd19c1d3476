"""A file or a table of decisions, read like any other input, and joined to a source."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from replay_pipeline import duck
from replay_pipeline.analysis.viewpoint import Viewpoint
from replay_pipeline.compute.joins import side_by_side
from replay_pipeline.errors import BuildError, InputError, UsageError
from replay_pipeline.intake.reading import read_arrow, read_file
from replay_pipeline.project.columns import header_key, sql_type
from replay_pipeline.project.joins import entity_columns
from replay_pipeline.project.loading import Config, first_fault
from replay_pipeline.project.settings import Lookup, Shape
from replay_pipeline.timeline.joins import Join
from replay_pipeline.timeline.rule import Versions


@dataclass(frozen=True)
class Decisions:
    """`settings` are those that say how a source's file is read, such as `formats` and `encoding`."""

    given: Path | pa.Table
    at: str
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, given: Any, at: str, settings: Mapping[str, Any] | None) -> "Decisions":
        """From a path, an Arrow table or a DataFrame."""
        if isinstance(given, str | os.PathLike):
            return cls(Path(given), at, settings or {})
        if not isinstance(given, pa.Table):
            from replay_pipeline.compute.frames import from_frame

            given = from_frame(given)
        return cls(given, at, settings or {})


@dataclass(frozen=True)
class Prepared:
    """`own` has the decisions' columns, and the table `_decisions` on `db` has what the join looks at."""

    db: duck.Connection
    own: pa.Table
    join: Join
    versions: Versions


def lookup_for(config: Config, source: str, on: str | Sequence[str], **settings: object) -> Lookup:
    columns = [each.strip() for each in on.split(",")] if isinstance(on, str) else list(on)
    try:
        lookup = Lookup.model_validate({"source": source, "on": columns, **settings})
        lookup.check(config.source(source))
    except ValidationError as error:
        raise UsageError(first_fault(error, Lookup)) from None
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None
    return lookup


def join(view: Viewpoint, decisions: Decisions, lookup: Lookup) -> pa.Table:
    with prepared(view, decisions, lookup) as ready:
        return side_by_side([ready.own, ready.join.answers()])


@contextmanager
def prepared(view: Viewpoint, decisions: Decisions, lookup: Lookup) -> Iterator[Prepared]:
    config = view.config
    source, roles = config.source(lookup.source), config.settings.roles(lookup.source)
    versions = view.source(lookup.source)[1]
    entity = {theirs: source.columns[column] for column, theirs in entity_columns(lookup.on, source.tenant).items()}
    # Where the scope is one tenant, decisions without a tenant column are that tenant's.
    scope = view.tenants or config.settings.project.tenants or ()
    implied = {source.tenant: scope[0]} if source.tenant in entity and len(scope) == 1 else {}
    if view.cutoff:
        known = f"SELECT * FROM ({versions.query}) WHERE _available_at <= {duck.instant(view.cutoff)}"
        versions = Versions(known, versions.meaning, versions.columns, versions.may_overlap)
    with duck.connect() as db:
        try:
            own = _read(db, view, decisions, entity, implied)
            yield Prepared(db, own, Join(db, "_decisions", versions, roles, lookup), versions)
        except InputError as error:
            where = f"{error.file}, {error.place}" if error.place else error.file
            remedy = error.remedy.replace("in this source's settings", "with --read")
            raise UsageError(f"{where}: {error.problem}", remedy) from None
        except BuildError as error:
            raise UsageError(f"The join cannot be made: {error.problem}", error.remedy) from None


def _read(
    db: duck.Connection, view: Viewpoint, decisions: Decisions, entity: dict[str, str], implied: Mapping[Any, str]
) -> pa.Table:
    """Typed inputs keep their own columns as they are. In any other file, all but entity and time stays text."""
    given, at = decisions.given, decisions.at
    shown = str(given) if isinstance(given, Path) else "the decisions"
    if isinstance(given, Path) and not given.is_file():
        raise UsageError(f"There is no file {given}.", "Give its path from the working folder.")

    def reading(more: Mapping[str, str], optional: bool = False) -> Any:
        try:
            shape = Shape(
                **{
                    **decisions.settings,
                    "columns": {**entity, at: "timestamp", **dict.fromkeys(more, "text")},
                    "headers": {**decisions.settings.get("headers", {}), **{name: [more[name]] for name in more}},
                    "optional": list(implied) if optional else [],
                }
            )
        except ValidationError as error:
            raise UsageError(f"--read: {first_fault(error, Shape)}") from None
        zone = view.config.settings.zone_of(shape)
        return (read_file if isinstance(given, Path) else read_arrow)(db, given, shown, shape, zone, moment=at)

    with reading({}, optional=True) as first:
        lacking = [name for name in implied if not duck.row(db, f"SELECT count({duck.name(name)}) FROM incoming")[0]]
        columns = ", ".join(
            f"{duck.text(implied[name])}::{sql_type(entity[name])} AS {duck.name(name)}"
            if name in lacking
            else duck.name(name)
            for name in entity
        )
        placed = "epoch_us(_stated_at) AS _at, _record - 1 AS _row"
        db.execute(f"CREATE TEMP TABLE _decisions AS SELECT {columns}, {placed} FROM incoming")
        headers = first.headers
    if not isinstance(given, Path):
        return given
    if given.suffix.lower() == ".parquet":
        return db.sql(f"FROM {duck.parquet([given])}").to_arrow_table()
    typed = {header_key(name): name for name in (*entity, at)}
    more = {f"more {place}": header for place, header in enumerate(first.undeclared) if header_key(header)}
    with reading(more, optional=True):
        names = typed | {header_key(header): name for name, header in more.items()}
        order = [names[key] for key in map(header_key, headers) if key in names]
        order += [name for name in typed.values() if name not in (*order, *lacking)]
        selected = ", ".join(f"{duck.name(name)} AS {duck.name(more.get(name, name).strip())}" for name in order)
        return db.sql(f"SELECT {selected} FROM incoming ORDER BY _record").to_arrow_table()
