"""A file or a table of decisions, read like any other input, and joined to a source."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from replay_pipeline import duck
from replay_pipeline.analysis.read_scope import ReadScope
from replay_pipeline.errors import BuildError, InputError, UsageError
from replay_pipeline.intake.reading import ReadResult, read_input
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.models.joins import side_by_side
from replay_pipeline.options import JoinOptions, Names, names_of
from replay_pipeline.project.columns import header_key, sql_type
from replay_pipeline.project.joins import entity_columns
from replay_pipeline.project.loading import Config, first_error
from replay_pipeline.project.settings import Lookup
from replay_pipeline.project.sources import ReadSettings
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.joins import Join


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
            from replay_pipeline.models.python.frames import as_pandas, from_frame

            if (frame := as_pandas(given)) is None:
                raise UsageError(
                    f"The decisions are a {type(given).__name__}.", "Pass a DataFrame, an Arrow table or a path."
                )
            try:
                given = from_frame(frame.rename(columns=str))
            except BuildError as error:
                raise UsageError(f"The decisions cannot be read: {error.problem}", error.remedy) from None
        return cls(given, at, settings or {})


@dataclass(frozen=True)
class PreparedJoin:
    """`own` has the decisions' own columns. The table `_decisions` on `db` has their entities and times."""

    db: duck.Connection
    own: pa.Table
    join: Join
    versions: RowVersions


def lookup_for(config: Config, source: str, how: JoinOptions) -> Lookup:
    settings: dict[str, object] = {
        "source": source,
        "on": _listed(how.on) or [],
        "columns": _listed(how.columns),
        "as": how.as_,
    }
    settings |= {"max_age": how.max_age, "agg": names_of(how.agg), "on_retraction": how.on_retraction}
    try:
        lookup = Lookup.model_validate(settings)
        lookup.check(config.source(source))
    except ValidationError as error:
        raise UsageError(first_error(error, Lookup)) from None
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None
    return lookup


def _listed(names: Names) -> list[str] | None:
    if isinstance(names, str):
        return [each.strip() for each in names.split(",")]
    return None if names is None else list(names)


def join(scope: ReadScope, decisions: Decisions, lookup: Lookup) -> pa.Table:
    with prepare_join(scope, decisions, lookup) as ready:
        return side_by_side([ready.own, ready.join.answers()])


@contextmanager
def prepare_join(scope: ReadScope, decisions: Decisions, lookup: Lookup) -> Iterator[PreparedJoin]:
    config = scope.config
    source, roles = config.source(lookup.source), config.settings.roles(lookup.source)
    entity = {theirs: source.columns[column] for column, theirs in entity_columns(lookup.on, source.tenant).items()}
    # Where the scope is one tenant, decisions without a tenant column are that tenant's.
    tenants = scope.tenants or config.settings.project.tenants or ()
    implied = {source.tenant: tenants[0]} if source.tenant in entity and len(tenants) == 1 else {}
    with duck.shared() as db, ThreadPoolExecutor(1) as pool:
        checked = pool.submit(_versions, scope, lookup.source)  # the checksums take as long as reading the decisions
        try:
            try:
                own = _read(db, scope, decisions, entity, implied)
            finally:
                versions = checked.result()
            yield PreparedJoin(db, own, Join(db, "_decisions", versions, roles, lookup), versions)
        except InputError as error:
            remedy = error.remedy.replace("in this source's settings", "with --read")
            raise UsageError(f"{error.location}: {error.problem}", remedy) from None
        except BuildError as error:
            raise UsageError(f"The join cannot be made: {error.problem}", error.remedy) from None


def _versions(scope: ReadScope, source: str) -> RowVersions:
    versions = scope.source(source)[1]
    if scope.cutoff is None:
        return versions
    return replace(versions, query=f"FROM ({versions.query}) WHERE _available_at <= {duck.instant(scope.cutoff)}")


def _read(
    db: duck.Connection, scope: ReadScope, decisions: Decisions, entity: dict[str, str], implied: Mapping[Any, str]
) -> pa.Table:
    """Read the decisions. Typed inputs keep their column types. In other files only the entity and time are typed."""
    given, at = decisions.given, decisions.at
    shown = str(given) if isinstance(given, Path) else "the decisions"
    if isinstance(given, Path) and not given.is_file():
        raise UsageError(f"There is no file {given}.", "Give its path from the working folder.")

    def settings_with(more: Iterable[str], time: str = entity.get(at, "timestamp")) -> ReadSettings:
        columns = {**entity, at: time, **dict.fromkeys(more, "text")}
        try:
            own = {"columns": columns, "optional": list(implied), "keep_totals": True}  # each row gets its own answer
            return ReadSettings(**{**decisions.settings, **own})
        except ValidationError as error:
            raise UsageError(
                f"The decisions cannot be read with these settings: {first_error(error, ReadSettings)}"
            ) from None

    def reading(
        settings: ReadSettings, time_column: str | None = None if at in entity else at
    ) -> AbstractContextManager[ReadResult]:
        zone = scope.config.settings.zone_of(settings)
        return read_input(db, given, shown, settings, zone, time_column=time_column)

    with reading(settings := settings_with(())) as first:
        owners = {header: HeaderMatcher(settings).owner(header) for header in first.headers if header_key(header)}
        columns = (
            duck.name(name)
            if name in owners.values() or name not in implied
            else f"{duck.text(implied[name])}::{sql_type(entity[name])} AS {duck.name(name)}"
            for name in entity
        )
        placed = f"{'NULL::BIGINT' if at in entity else 'epoch_us(_stated_at)'} AS _at, _record - 1 AS _row"
        db.execute(f"CREATE TEMP TABLE _decisions AS SELECT {', '.join([*columns, placed])} FROM incoming")
    if at in entity:  # as an entity it was read like the source's column, and as a time a date is the end of its day
        with reading(settings_with((), "timestamp"), at):
            db.execute("UPDATE _decisions SET _at = epoch_us(_stated_at) FROM incoming WHERE _row = _record - 1")
    if not isinstance(given, Path):
        return given
    if given.suffix.lower() == ".parquet":
        return db.sql(f"FROM {duck.parquet([given])}").to_arrow_table()
    with reading(settings_with(header_key(header) for header, owner in owners.items() if owner is None)):
        selected = ", ".join(
            duck.name(owner) if owner else f"{duck.name(header_key(header))} AS {duck.name(header.strip())}"
            for header, owner in owners.items()
        )
        return db.sql(f"SELECT {selected} FROM incoming ORDER BY _record").to_arrow_table()
