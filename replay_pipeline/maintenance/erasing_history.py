"""Take an erasure's rows out of a source's files."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal, InvalidOperation
from itertools import product

from replay_pipeline import duck
from replay_pipeline.errors import UsageError, suggest
from replay_pipeline.maintenance import history_files
from replay_pipeline.project.columns import is_number, sql_type
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import from_microseconds
from replay_pipeline.store import Store
from replay_pipeline.store.blobs import promised
from replay_pipeline.store.history import Change, Delivery, Refusal, Reread
from replay_pipeline.store.maintenance import Erasure, Match
from replay_pipeline.timeline.erasures import keyed_hash, matching, without
from replay_pipeline.timeline.versions import LINK

Conditions = Mapping[str, Sequence[str]]


@dataclass
class Found:
    """What a source's files still hold of an erasure. `matches` has the identities too, as well as the values."""

    matches: list[Match]
    identities: int = 0
    rows: int = 0
    earliest: datetime | None = None
    replaced: dict[str, str] = field(default_factory=dict)


def hash_key(store: Store) -> str:
    """One for the store, so that a delivery's rows are hashed once however many erasures there are."""
    return next(
        (each.hash_key for each in store.maintenance.entries if isinstance(each, Erasure)), secrets.token_hex(32)
    )


def value_match(db: duck.Connection, config: Config, store: Store, name: str, key: str, where: Conditions) -> Match:
    """A row matches if it has one of the values in each of the columns. A column that was dropped still counts."""
    kinds, spellings = stored_types(config, store, name), []
    for column, values in where.items():
        if column not in kinds:
            raise UsageError(f"{name} has no column {column!r}.", suggest(column, kinds))
        spellings.append(
            {text for value in values for text in _spellings(db, config, name, column, kinds[column], value)}
        )
    hashes = [duck.row(db, f"SELECT {keyed_hash(key, map(duck.text, each))}")[0] for each in product(*spellings)]
    return Match(columns=list(where), hashes=sorted(hashes))


def stored_types(config: Config, store: Store, name: str) -> dict[str, set[str]]:
    kinds: dict[str, set[str]] = {}
    for columns in (
        config.source(name).columns,
        *(each.columns for each in store.log(name).entries if isinstance(each, Change)),
    ):
        for column, kind in columns.items():
            kinds.setdefault(column, set()).add(kind)
    return kinds


def erased(db: duck.Connection, store: Store, rule: Erasure) -> Found:
    """Write each file that holds any of it anew. The connection must be in UTC."""
    entries, files = store.log(rule.source).entries, store.maintenance.relocations.files
    names = (name for each in entries if isinstance(each, Change) for name in each.files if name.endswith(".parquet"))
    groups = history_files.by_columns(db, store, files(names))
    found = Found(list(rule.matches))
    for identity in _identities(store, rule.source):
        able = [(columns, own) for (_, *columns), own in groups.items() if set(identity) <= set(columns)]
        hashed = keyed_hash(rule.hash_key, map(duck.name, identity))
        queries = [
            f"SELECT {hashed} FROM ({history_files.scan(store, own)}) WHERE "
            f"{matching(rule.hash_key, rule.matches, columns)}"
            for columns, own in able
        ]
        hashes = sorted({each for (each,) in duck.rows(db, " UNION ".join(queries))}) if queries else []
        found.matches.append(Match(columns=list(identity), hashes=hashes))
        found.identities = max(found.identities, len(hashes))
    repeats = _places_by_repeats(db, store, rule, found.matches)
    for (_, *columns), own in groups.items():
        conditions = {matching(rule.hash_key, found.matches, columns): own}
        if LINK.keys() <= set(columns):
            conditions = {}
            for file in own:
                conditions.setdefault(
                    f"({matching(rule.hash_key, found.matches, columns)} OR {repeats.get(file, 'false')})", []
                ).append(file)
        for condition, some in conditions.items():
            _replace(db, store, rule, found, some, columns, condition)
    if found.replaced:  # nobody knows which rows a refusal quotes
        refusals = files(name for each in entries if isinstance(each, Refusal) for name in each.files)
        found.replaced |= dict.fromkeys(refusals, "")
    return found


def _replace(
    db: duck.Connection, store: Store, rule: Erasure, found: Found, files: list[str], columns: list[str], condition: str
) -> None:
    filled = " OR ".join(f"{duck.name(name)} IS NOT NULL" for name in rule.nulled if name in columns)
    hit = f"{condition} AND ({filled or 'false'})" if rule.nulled else condition
    time = "epoch_us(min(_available_at))" if "_available_at" in columns else "NULL"
    by_label = {promised(file): file for file in files}
    for label, rows, earliest in duck.rows(
        db,
        f"SELECT _label, count(*), {time} FROM ({history_files.scan(store, files)}) WHERE {hit} GROUP BY 1 ORDER BY 1",
    ):
        kept = without(history_files.scan(store, [by_label[label]]), columns, condition, rule.nulled)
        new = f"SELECT * EXCLUDE (_label, _row) FROM ({kept}) ORDER BY _row"
        found.replaced[by_label[label]] = history_files.write(db, store, rule.source, new)
        found.rows += rows * ("_retracted" in columns)
        found.earliest = min(
            filter(None, [found.earliest, None if earliest is None else from_microseconds(earliest)]), default=None
        )


def _identities(store: Store, source: str) -> list[tuple[str, ...]]:
    """A reread may have changed the key. Without one, a row is only itself."""
    entries = (
        each
        for entry in store.log(source).entries
        for each in (entry.replaces if isinstance(entry, Reread) else [entry])
    )
    return sorted({tuple(each.meaning.identity) for each in entries if isinstance(each, Delivery) and each.meaning.key})


def _places_by_repeats(db: duck.Connection, store: Store, rule: Erasure, matches: list[Match]) -> dict[str, str]:
    """A repeat has no identity, only the place of the row that it repeats. Each of their files gets its condition."""
    files, conditions = store.maintenance.relocations.files, dict[str, str]()
    for number, history in enumerate(history_files.generations(store, rule.source)):
        if not (repeats := files(filter(None, (each.repeats for each in history.deliveries)))):
            continue
        db.execute(f"CREATE OR REPLACE TABLE places_{number} (delivery BIGINT, record BIGINT)")
        originals = files(filter(None, (each.versions for each in history.deliveries)))
        for (_, *columns), own in history_files.by_columns(db, store, originals).items():
            rows = f"FROM ({history_files.scan(store, own)}) WHERE {matching(rule.hash_key, matches, columns)}"
            db.execute(f"INSERT INTO places_{number} SELECT _delivery, _record {rows}")
        conditions |= dict.fromkeys(
            repeats, f"[_first_delivery, _first_record] IN (SELECT [delivery, record] FROM places_{number})"
        )
    return conditions


def _spellings(
    db: duck.Connection, config: Config, name: str, column: str, kinds: set[str], value: str
) -> Iterator[str]:
    """The value as each type that the column has had writes it."""
    zone, fitting = config.settings.zone_of(config.sources[name]).key, 0
    for kind in kinds if value else ():
        with duck.connect(zone) as local:
            held = local.sql(f"SELECT TRY_CAST({duck.text(value)} AS {sql_type(kind)}) AS value").to_arrow_table()
        with duck.registered(db, {"_value": held}), suppress(InvalidOperation):
            (text,) = duck.row(db, "SELECT value::VARCHAR FROM _value")
            if text is not None and not (is_number(kind) and Decimal(text) != Decimal(value)):
                fitting += 1
                yield text
    if not fitting:
        raise UsageError(f"What is given for {column} is empty, or no value of its type.", "Write COLUMN=VALUE.")
