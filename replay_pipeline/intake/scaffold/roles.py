"""Guess a sample's key, revision, availability and other roles, from column names and from what is unique."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from replay_pipeline import duck
from replay_pipeline.intake.scaffold.samples import TABLE, Samples
from replay_pipeline.project.columns import header_key

# Names that say when a row became known, the surest first. No other column is taken for that: most dates say when a
# thing happened, which is earlier, and a backfill would then see rows before anyone could have.
_SNAPSHOT = "as_?of|vintage|snapshot"
_KNOWN = (
    "dbt_valid_from|realtime_start",
    "available|availability",
    f"{_SNAPSHOT}|known",
    "received|ingested|loaded|synced",
    "published|publication|pub|released|release|issue$|version$",
)
_CHANGED = "updated|modified|changed"
_NO_EVENT = "due|expires?|expiry|until|valid_to|realtime_end|deadline|birth|dob|deleted"
_IDENTIFIER = "id|key|code|sku|uuid|guid|isin|ticker|symbol|no|nr|number$|ref"
_INTEGER_LABEL = "year|quarter|month|week|day|hour|period|horizon|line|seq|sequence|location|fips|zip"
_OPERATION = "op|operation|change_type|action"
_OPERATIONS = ("c", "i", "u", "d", "r", "insert", "update", "delete")
_MOST_CANDIDATES = 24
_REVISION = r"((row|record)_)?(revision|rev|version)(_(no|nr|num|number))?"


@dataclass
class GuessedRoles:
    times: list[str]  # every date and timestamp column
    tenant: str | None = None
    revision: str | None = None
    available: str | None = None
    event_time: str | None = None
    retracted: str | None = None
    empty_parts: list[str] = field(default_factory=list)  # columns that would make a key if they were never empty
    is_stacked: bool = False  # whether each availability has the whole table
    key: list[str] = field(default_factory=list)
    nearest: list[str] = field(default_factory=list)  # where there is no key, all that could be part of one
    repeats: int = 0  # the sample's rows that equal an earlier one in `key`, or else in `nearest`
    warnings: list[str] = field(default_factory=list)
    recurring: bool | None = None  # whether a file mostly repeats the keys of the one before, where there are two


def guess_roles(
    db: duck.Connection, samples: Samples, dated: bool, known: Mapping[str, Any], labels: Sequence[str]
) -> GuessedRoles:
    """`dated` means that the file has a time, which is preferred to a column such as `updated_at`.

    `known` are roles that need no guessing, and `labels` are columns that tell one file's rows from another's.
    """
    columns = samples.columns
    complete = duck.row(db, f"SELECT count(COLUMNS(* EXCLUDE (_record, _file))) = count(*) FROM {TABLE}")
    filled = [name for name, full in zip(columns, complete, strict=True) if full]
    roles = GuessedRoles([name for name in columns if columns[name] in ("date", "timestamp")])
    times, operation = [name for name in roles.times if name in filled], operation_column(db, samples)
    stages = _KNOWN if dated else (*_KNOWN, _CHANGED, *["ts|time|timestamp|commit"] * bool(operation))
    roles.available = known.get("available") or next(
        (name for words in stages for name in times if _says(name, words)), None
    )
    events = (
        name for name in times if name != roles.available and not _says(name, "|".join([*_KNOWN, _CHANGED, _NO_EVENT]))
    )
    roles.event_time, roles.retracted = next(events, None), known.get("retracted")
    roles.tenant = next((name for name in filled if name in ("tenant", "tenant_id")), None)
    revisions = [name for name in columns if re.fullmatch(_REVISION, name) or name == known.get("revision")]
    roles.revision = next((name for name in reversed(revisions) if name in filled and columns[name] == "integer"), None)
    if revisions and not roles.revision and columns[revisions[0]] != "date":
        roles.warnings.append(f"The column {revisions[0]!r} is not taken as the revision: each must be an integer.")

    taken = (roles.tenant, roles.revision, roles.available, operation)
    free = [name for name in columns if name not in taken and not name.startswith(("dbt_", "realtime_"))]
    identifiers = [name for name in free if columns[name] in ("text", "integer") and _says(name, _IDENTIFIER)]
    others = [
        name
        for name in free
        if (columns[name] in ("text", "date") and not _says(name, _NO_EVENT)) or _is_label(name, columns)
    ]
    candidates = (
        known.get("key")
        or list(dict.fromkeys([*identifiers, *others, *filter(None, [roles.event_time])]))[:_MOST_CANDIDATES]
    )
    whole, own = [name for name in candidates if name in filled], _Rows(db, [samples.own], roles.tenant)
    in_folders = [name for name in filled if header_key(name) in map(header_key, labels) and name not in taken]
    for rows in (_Rows(db, samples.read, roles.tenant), own):
        if key := known.get("key") or _key(
            rows, roles, [name for name in whole if name not in in_folders] or whole, identifiers
        ):
            roles.key = [name for name in columns if name in (*key, *in_folders)]
            identity = [*filter(None, [roles.tenant]), *roles.key]
            roles.repeats, roles.recurring = own.count - own.distinct(key), _recurs(db, samples, identity)
            roles.is_stacked = _is_stacked(db, roles, identity)
            return roles
    gappy = [name for name in candidates if name not in filled and columns[name] == "text" and not _says(name, "id$")]
    roles.empty_parts = (
        [name for name in _key(own, roles, [*whole, *gappy], identifiers) if name in gappy] if whole and gappy else []
    )
    if whole:
        roles.nearest = [*whole, *filter(None, [roles.revision or roles.available])]
        roles.repeats = own.count - own.distinct(roles.nearest)
    roles.revision = roles.retracted = None
    return roles


def operation_column(db: duck.Connection, samples: Samples) -> str | None:
    """The column that says whether a change is an insert, an update or a delete."""
    for name in (name for name, kind in samples.columns.items() if kind == "text" and _says(name, _OPERATION)):
        if duck.row(db, f"SELECT bool_and(lower({duck.name(name)}) IN {_OPERATIONS}) FROM {TABLE}")[0]:
            return name
    return None


def _is_stacked(db: duck.Connection, roles: GuessedRoles, identity: list[str]) -> bool:
    """Whether each availability mostly repeats all the keys before. A name like `vintage` needs less proof."""
    if not roles.available or roles.revision:
        return False
    rows = f"SELECT DISTINCT {duck.names(identity)}, {duck.name(roles.available)} AS _at FROM {TABLE}"
    counted = f"""
        SELECT count(*) FILTER (_at > _first) AS again, sum(count(*) FILTER (_at = _first))
            OVER (ORDER BY _at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier
        FROM (SELECT _at, min(_at) OVER (PARTITION BY {duck.names(identity)}) AS _first FROM ({rows})) GROUP BY _at
    """
    share, most = duck.row(db, f"SELECT median(again / earlier), max(earlier) FROM ({counted})")
    if _says(roles.available, _SNAPSHOT):
        return bool(share is None or share >= 0.5)
    return bool(share and share >= 0.9 and most >= 10)


class _Rows:
    def __init__(self, db: duck.Connection, files: list[int], tenant: str | None) -> None:
        self._db = db
        self._rows = f"{TABLE} WHERE list_contains({files}, _file)"
        self._within = ["_file", *filter(None, [tenant])]
        self.count: int = duck.row(db, f"SELECT count(*) FROM {self._rows}")[0]

    def distinct(self, columns: Sequence[str]) -> int:
        values = f"SELECT DISTINCT {duck.names([*self._within, *columns])} FROM {self._rows}"
        return int(duck.row(self._db, f"SELECT count(*) FROM ({values})")[0])


def _key(rows: _Rows, roles: GuessedRoles, candidates: list[str], identifiers: list[str]) -> list[str]:
    """Start from every candidate, and drop those that are not needed, the least likely first."""
    version = [*filter(None, [roles.revision or roles.available])]
    if not rows.count or rows.distinct([*candidates, *version]) < rows.count:
        return []
    # Availabilities are often unique by themselves, and would leave a key under which distinct rows replace each other.
    telling = [] if roles.revision else [*identifiers, *filter(None, [roles.event_time])]
    if version and not roles.revision and not telling and rows.distinct(version) == rows.count:
        version = []
        if rows.distinct(candidates) < rows.count:
            return []
    key = candidates
    for name in reversed(candidates):
        rest = [each for each in key if each != name]
        one_so_far = name in identifiers and rows.count > rows.distinct([name]) == rows.distinct([])
        if one_so_far or not rest or rows.distinct([*rest, *version]) < rows.count:
            continue
        if not (version and name in telling) or rows.distinct(rest) == rows.distinct(key):
            key = rest
    return key


def _recurs(db: duck.Connection, samples: Samples, identity: list[str]) -> bool | None:
    mine = samples.times[samples.own]
    others = [each for each in samples.read if samples.times[each] != mine]
    neighbour = min(others, key=lambda n: abs(n - samples.own), default=None)
    if neighbour is None:
        return None
    # Of a dump in parts, the same part may hold other keys each time.
    groups = (
        [n for n in samples.read if samples.times[n] == samples.times[each]]
        for each in sorted((samples.own, neighbour))
    )
    earlier, later = (f"SELECT DISTINCT {duck.names(identity)} FROM {TABLE} WHERE _file IN {each}" for each in groups)
    before, kept = duck.row(
        db, f"SELECT (SELECT count(*) FROM ({earlier})), count(*) FROM ({earlier} INTERSECT {later})"
    )
    return bool(2 * kept > before)


def _is_label(name: str, columns: dict[str, str]) -> bool:
    """Most integers are amounts, which make rows unique by accident."""
    return columns[name] == "integer" and (_says(name, _INTEGER_LABEL) or name == next(iter(columns)))


def _says(name: str, words: str) -> bool:
    """
    >>> _says("order_id", "id|key"), _says("paid", "id|key")
    (True, False)
    """
    return bool(re.search(f"(^|_)({words})(_|$)", name))
