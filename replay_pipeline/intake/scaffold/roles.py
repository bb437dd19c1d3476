"""Guess a sample's key, revision, availability and other roles, from column names and from what is unique."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from replay_pipeline import duck
from replay_pipeline.intake.scaffold.samples import TABLE, Samples

# Names that say when a row became known, the surest first. No other column is taken for that: most dates say when a
# thing happened, which is earlier, and a backfill would then see rows before anyone could have.
_KNOWN = ("available|availability", "as_?of|known|vintage", "received|ingested|loaded", "published|released")
_CHANGED = "updated|modified|changed"
_NO_EVENT = "due|expires?|expiry|until|valid_to|deadline|birth|dob|deleted"
_IDENTIFIER = "id|key|code|sku|uuid|guid|isin|ticker|symbol|no|nr|number$|ref"
_INTEGER_LABEL = "year|quarter|month|week|day|hour|period|horizon|line|seq|sequence|location|fips|zip"
_REVISION = r"((row|record)_)?(revision|rev|version)(_(no|nr|num|number))?"


@dataclass
class GuessedRoles:
    times: list[str]  # every date and timestamp column
    tenant: str | None = None
    revision: str | None = None
    available: str | None = None
    event_time: str | None = None
    key: list[str] = field(default_factory=list)
    nearest: list[str] = field(default_factory=list)  # where there is no key, all that could be part of one
    repeats: int = 0  # the sample's rows that equal an earlier one in `key`, or else in `nearest`
    warnings: list[str] = field(default_factory=list)
    recurring: bool | None = None  # whether a file mostly repeats the keys of the one before, where there are two


def guess_roles(db: duck.Connection, samples: Samples, dated: bool) -> GuessedRoles:
    """`dated` means that the file's name has a time. That is preferred to a column such as `updated_at`."""
    columns = samples.columns
    complete = duck.row(db, f"SELECT {', '.join(f'count({duck.name(c)}) = count(*)' for c in columns)} FROM {TABLE}")
    filled = [name for name, full in zip(columns, complete, strict=True) if full]
    roles = GuessedRoles([name for name in columns if columns[name] in ("date", "timestamp")])
    times = [name for name in roles.times if name in filled]
    stages = _KNOWN if dated else (*_KNOWN, _CHANGED)
    roles.available = next((name for words in stages for name in times if _says(name, words)), None)
    roles.event_time = next((name for name in times if not _says(name, "|".join([*_KNOWN, _CHANGED, _NO_EVENT]))), None)
    roles.tenant = next((name for name in filled if name in ("tenant", "tenant_id")), None)
    revisions = [name for name in columns if re.fullmatch(_REVISION, name)]
    roles.revision = next((name for name in revisions if name in filled and columns[name] == "integer"), None)
    if revisions and not roles.revision:
        roles.warnings.append(f"The column {revisions[0]!r} is not taken as the revision: each must be an integer.")

    free = [name for name in filled if name not in (roles.tenant, roles.revision, roles.available)]
    identifiers = [name for name in free if columns[name] in ("text", "integer") and _says(name, _IDENTIFIER)]
    labels = [name for name in free if columns[name] in ("text", "date") or _is_label(name, columns)]
    candidates = list(dict.fromkeys([*identifiers, *labels, *filter(None, [roles.event_time])]))
    own = _Rows(db, [samples.own], roles.tenant)
    for rows in (_Rows(db, samples.read, roles.tenant), own):
        if key := _key(rows, roles, candidates, identifiers):
            roles.key = [name for name in columns if name in key]
            roles.repeats = own.count - own.distinct(key)
            roles.recurring = _recurs(db, samples, [*filter(None, [roles.tenant]), *key])
            return roles
    if candidates:
        roles.nearest = [*candidates, *filter(None, [roles.revision or roles.available])]
        roles.repeats = own.count - own.distinct(roles.nearest)
    roles.revision = None
    return roles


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
    neighbour = min(
        (each for each in samples.read if each != samples.own), key=lambda n: abs(n - samples.own), default=None
    )
    if neighbour is None:
        return None
    earlier, later = (
        f"SELECT DISTINCT {duck.names(identity)} FROM {TABLE} WHERE _file = {each}"
        for each in sorted((samples.own, neighbour))
    )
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
