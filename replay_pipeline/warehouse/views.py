"""The query that shows a model's published partitions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from replay_pipeline import duck
from replay_pipeline.errors import DamageError
from replay_pipeline.project.keys import BASE, calendar_of, qualified, unqualified
from replay_pipeline.store import StoreView, change_files, outputs
from replay_pipeline.store.checksums import checksum
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.store.storage import ChangeRef, in_files
from replay_pipeline.timeline.versions import empty

Models = Mapping[str, Mapping[str, str] | None]
Published = dict[str, dict[str, ModelVersion]]
LATEST = "latest"
_LABELS = {"_partition": "VARCHAR", "_version": "BIGINT"}


@dataclass(frozen=True)
class View:
    """With `damage`, the query fails with that message: DuckDB's readers check no checksum themselves."""

    name: str
    query: str
    damage: DamageError | None = None
    schema: str = "main"

    @property
    def fingerprint(self) -> str:
        """The query names every partition, version and file, so equal fingerprints mean equal rows."""
        return f"replay {checksum(self.query.encode())}"


def views(store: StoreView, models: Models) -> list[View]:
    """`models` has the columns of each model, where they are known, for the views that have nothing published yet."""
    found = []
    for name, versions in published(store, models).items():
        whole, last = schemas(name)
        found.append(_view_or_failure(store, whole, name, versions, models[name]))
        found.append(_view_or_failure(store, last, name, newest(versions), models[name]))
    return found


def schemas(model: str) -> tuple[str, str]:
    """That of the view of all a model's partitions, and that of its newest."""
    return ("main", LATEST) if (calendar := calendar_of(model)) == BASE else (calendar, f"{LATEST}_{calendar}")


def newest(versions: Mapping[str, ModelVersion]) -> dict[str, ModelVersion]:
    """The last partition alone, if there is one. Keys do not sort by time in the hour that the clocks repeat."""
    return dict(sorted(versions.items(), key=lambda each: each[1].cutoff)[-1:])


def _view_or_failure(
    store: StoreView, schema: str, name: str, versions: Mapping[str, ModelVersion], columns: Mapping[str, str] | None
) -> View:
    try:
        return View(unqualified(name), view(store, name, versions, columns), schema=schema)
    except DamageError as error:
        damage = DamageError(
            f"The warehouse cannot show {name}. {error.problem}",
            "Restore it from a backup, and run `replay backfill`. `replay fsck` lists what the damage touches.",
        )
        return View(unqualified(name), _failing(versions, str(damage)), damage, schema)


def _failing(versions: Mapping[str, ModelVersion], message: str) -> str:
    """No column is a constant, or a condition on it could empty the query before the error is reached."""
    columns = {name.lower(): (name, kind) for each in versions.values() for name, kind in each.columns.items()}
    failure = f"error({duck.text(message)})::VARCHAR"
    selected = (f"{failure}::{kind} AS {duck.name(name)}" for name, kind in [*columns.values(), *_LABELS.items()])
    return f"SELECT {', '.join(selected)} WHERE {failure} = ''"


def published(store: StoreView, models: Iterable[str]) -> Published:
    """Each model's newest version, by the partition's label. Another calendar's model is named CALENDAR.MODEL.

    A partition whose ledger is damaged stops everything.
    """
    found: Published = {name: {} for name in models}
    for key, ledger in store.current_ledgers().items():
        calendar, label = calendar_of(key), unqualified(key)
        for name, version in ledger.latest().items():
            if (model := qualified(calendar, name)) in found and isinstance(version, ModelVersion):
                found[model][label] = version
    return found


def view(store: StoreView, model: str, versions: Mapping[str, ModelVersion], columns: Mapping[str, str] | None) -> str:
    """A model's published partitions as one query. Those with other columns are lined up by name."""
    in_one_file, chained = in_files({key: version.storage for key, version in versions.items()})
    dropped = {key: version for key, version in versions.items() if key not in in_one_file and key not in chained}
    newest_first = [each for each in versions.items() if each[0] not in dropped][::-1]
    # An empty partition adds no rows, and an empty frame's types are whatever pandas made up.
    groups: dict[tuple[bool, tuple[tuple[str, str], ...]], dict[str, ModelVersion]] = {}
    for key, version in [each for each in newest_first if each[1].rows] or newest_first[:1]:
        groups.setdefault((key in in_one_file, tuple(version.columns.items())), {})[key] = version
    if not (groups or dropped):
        return empty({**(columns or {}), **_LABELS})
    names: dict[str, str] = {}
    kinds: dict[str, set[str]] = {}
    for name, kind in (column for _, shape in groups for column in shape):
        names.setdefault(name.lower(), name)
        kinds.setdefault(name.lower(), set()).add(kind)
    selects = []
    for (whole, shape), group in groups.items():
        rows = (
            _from_whole_files(store, dict(shape), group) if whole else _from_changes(store, model, dict(shape), group)
        )
        shown = (f"{_lined_up(name, own, kinds[name.lower()])} AS {duck.name(name)}" for name, own in shape)
        selects.append(f"SELECT {', '.join(shown)}, _partition, _version FROM ({rows})")
    if dropped:
        own = {name.lower(): (name, kind) for each in dropped.values() for name, kind in each.columns.items()}
        names |= {folded: name for folded, (name, _) in own.items() if folded not in names}
        typed = {name: min(kinds[folded]) if folded in kinds else own[folded][1] for folded, name in names.items()}
        selects.append(_not_stored(model, dropped, typed))
    union = " UNION ALL BY NAME ".join(selects)
    listed = ", ".join(f"{duck.name(name)} AS {duck.name(name)}" for name in names.values())
    return f"SELECT {listed}, _partition, _version FROM ({union})"


def _not_stored(model: str, versions: Mapping[str, ModelVersion], columns: Mapping[str, str]) -> str:
    """It fails unless a condition on `_partition`, which is applied before the aggregate, rules these out."""
    command = f"replay show {unqualified(model)} {qualified(calendar_of(model), 'KEY')}"
    advice = f". Filter on _partition, or use `{command}`, which computes them where it can."
    failure = (
        f"error({duck.text(f'The rows of {model} are not kept for ')} || max(_partition) || "
        f"{duck.text(advice)})::VARCHAR"
    )
    selected = ", ".join(f"{failure}::{kind} AS {duck.name(name)}" for name, kind in columns.items())
    keys = f"SELECT unnest(string_split({duck.text(' '.join(versions))}, ' ')) AS _partition"
    return (
        f"SELECT {selected}, _partition, {failure}::BIGINT AS _version FROM ({keys}) GROUP BY _partition HAVING "
        f"{failure} = ''"
    )


def _lined_up(column: str, own: str, kinds: set[str]) -> str:
    """A column's value, ready to stand beside those of partitions in which it has other types."""
    value = duck.name(column)
    if len({_family(kind) for kind in kinds if '"NULL"' not in kind}) > 1:
        return f"{value}::VARCHAR"
    if len(kinds) == 1 or not kinds & {"FLOAT", "DOUBLE"} or _family(own) != "number":
        return value
    problem = f"{column} is a float in other partitions. Declare its type and restate, since a float cannot hold "
    rounds = f"{value}::DOUBLE::HUGEINT <> {value}" if "INT" in own else "false"
    return f"CASE WHEN {rounds} THEN error({duck.text(problem)} || {value}) ELSE {value}::DOUBLE END"


def _family(kind: str) -> str:
    """Types of one family have a common type. A column that went from one family to another is shown as text."""
    if re.fullmatch(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)", kind):
        return "number"
    return "time" if re.fullmatch(r"DATE|TIMESTAMP(TZ| WITH TIME ZONE)?", kind) else kind


def _from_changes(store: StoreView, model: str, columns: dict[str, str], versions: dict[str, ModelVersion]) -> str:
    labelled = {
        f"{key},{each.version}": each.storage for key, each in versions.items() if isinstance(each.storage, ChangeRef)
    }
    labels = "split_part(_label, ',', 1) AS _partition, split_part(_label, ',', 2)::BIGINT AS _version"
    return change_files.rows_query(
        columns, labelled, partial(store.parent_of, unqualified(model)), store.blobs.paths, labels
    )


def _from_whole_files(store: StoreView, columns: dict[str, str], versions: dict[str, ModelVersion]) -> str:
    """Partitions with equal rows share one file, so the files are joined to the partitions and not read for each.

    The join's own columns borrow the two names that no model may use.
    """
    found = store.blobs.paths(version.files[0] for version in versions.values())
    paths = dict(zip(versions, found, strict=True))
    labels = ";".join(f"{paths[key].stem},{key},{version.version}" for key, version in versions.items())
    scan = duck.parquet(dict.fromkeys(paths.values()), "filename = '_partition'")
    return f"""
        SELECT {duck.names(columns, "stored")}, label._version[2] AS _partition, label._version[3]::BIGINT AS _version
        FROM (SELECT {outputs.decoding(columns)}, _partition FROM {scan}) AS stored
        JOIN (SELECT string_split(unnest(string_split({duck.text(labels)}, ';')), ',') AS _version) AS label
            ON label._version[1] = parse_filename(stored._partition, true)
    """
