"""The settings of a source."""

import codecs
from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from replay_pipeline.errors import UsageError, suggest
from replay_pipeline.project import s3
from replay_pipeline.project.columns import (
    TIME_TYPES,
    exact_key,
    header_key,
    is_reserved,
    sql_type,
)
from replay_pipeline.project.parameters import with_parameter
from replay_pipeline.project.times import parse_time
from replay_pipeline.project.values import (
    FALSE,
    TEXT,
    TEXT_OR_DATE,
    Character,
    Columns,
    Key,
    Location,
    NoneIfFalse,
    SomeTexts,
    Span,
    StrictSettings,
    TextOrFalse,
    Texts,
    Zone,
    valid_name,
    written_as,
)

RECEIVED_AT = "_received_at"
AVAILABLE_AT = "_available_at"
_RULES = ("git", "delta", "receipt", "always")
_FORMS = {"column": {"column"}, "filename": {"filename"}, "manifest": {"manifest", "file", "column"}}
_TABLES = [
    {"type": "object", "properties": dict.fromkeys(names, TEXT), "required": names, "additionalProperties": False}
    for names in map(sorted, _FORMS.values())
]


def _former_name(value: Any) -> Any:
    if value is False or (isinstance(value, str) and valid_name(value)):
        return value
    raise ValueError("this takes the source's former name in quotes, or false if the source is new.")


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'{name!r} is not an encoding. Usual ones are "utf-8", "cp1252" and "utf-16".') from None
    return codecs.lookup(name).name


def _moment(text: str) -> str:
    try:
        parse_time(text, ZoneInfo("UTC"))
    except UsageError as error:
        raise ValueError(f"{error.problem} {error.remedy}") from None
    return text


class Availability(StrictSettings):
    """Where a version's availability comes from. `rule` is derived from the setting's form."""

    rule: Literal["column", "filename", "manifest", "git", "delta", "receipt", "always"]
    column: str | None = None
    filename: str | None = None
    manifest: Location | None = None
    file: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_setting(cls, value: Any) -> Any:
        if value in _RULES:
            return {"rule": value}
        for rule, settings in _FORMS.items():
            if isinstance(value, dict) and set(value) == settings:
                return {"rule": rule, **value}
        raise ValueError(
            'this is not a form of availability. Write { column = "..." }, { filename = "%Y-%m-%d" }, '
            '{ manifest = "index.csv", file = "...", column = "..." }, "git", "delta", "receipt" or "always".'
        )


class ReadSettings(StrictSettings):
    """How a file's cells become typed columns."""

    columns: Annotated[Columns, Field(min_length=1)]
    headers: dict[str, Texts] = {}
    optional: Texts = []
    null: Texts = []
    formats: dict[str, SomeTexts] = {}
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    separator: Character | None = None
    escape: Character | None = None
    header: bool = True
    records: Annotated[str, Field(min_length=1)] | None = None
    decimal_mark: Literal[".", ","] | None = None
    sheet: str | None = None
    keep_totals: bool = False
    timezone: Zone | None = None
    ambiguous: Literal["earlier", "later"] | None = None

    def require(self, setting: str, column: str | None, types: tuple[str, ...] = ()) -> None:
        if column is None:
            return
        if column not in self.columns:
            raise ValueError(f"{setting} names {column!r}, which is not in columns. {suggest(column, self.columns)}")
        if types and self.columns[column] not in types:
            raise ValueError(
                f"{setting} names {column!r}, which is {self.columns[column]}. Declare it as {' or '.join(types)}."
            )

    @model_validator(mode="after")
    def _consistent_headers(self) -> Self:
        for setting, columns in (("headers", self.headers), ("optional", self.optional)):
            for column in columns:
                self.require(setting, column)
        for column in self.formats:
            self.require("formats", column, TIME_TYPES)
        owners: dict[str, str] = {}
        for column in self.columns:
            if is_reserved(column) or not header_key(column):
                raise ValueError(
                    f"column {column!r} has a name that replay keeps for itself. Declare it without the leading _; "
                    "its header still matches."
                )
            for header in (column, *self.headers.get(column, ())):
                if owners.setdefault(exact_key(header), column) != column:
                    raise ValueError(
                        f"the header {header!r} would match both {owners[exact_key(header)]!r} and {column!r}. "
                        "Rename one; case, spaces, _ and - do not tell headers apart."
                    )
        return self


class Source(ReadSettings):
    path: Location | None = None
    url: str | None = Field(default=None, repr=False)
    query: str | None = None
    keys: TextOrFalse = None
    overlap: Span = timedelta()
    kind: Literal["log", "dump"]
    key: Texts = []
    available: Annotated[Availability, written_as({"enum": [*_RULES]}, *_TABLES)]
    tenant: str | None = None
    event_time: str | None = None
    revision: TextOrFalse = None
    description: str | None = None
    descriptions: dict[str, str] = {}
    exclude: Texts = []
    parts: bool = False
    since: Annotated[Annotated[Key, AfterValidator(_moment)] | None, NoneIfFalse, written_as(TEXT_OR_DATE, FALSE)] = (
        None
    )
    retracted: TextOrFalse = None
    valid_to: str | None = None
    delay: Span = timedelta()
    precedence: Literal["revision", "availability"] = "revision"
    on_conflict: Literal["reject", "last"] = "reject"
    on_backdated: Literal["accept", "reject", "defer"] = "accept"
    max_vanish: Annotated[float, Field(ge=0, le=1)] = 0.5
    max_silence: Span | None = None
    stamps: bool = False
    questions: Texts = []
    renamed_from: Annotated[Any, AfterValidator(_former_name), written_as(TEXT, FALSE)] = None

    @property
    def identity(self) -> list[str]:
        """The declared columns that identify a row, tenant first. None of them may be empty."""
        return list(dict.fromkeys([self.tenant, *self.key] if self.tenant else self.key))

    @property
    def available_column(self) -> str | None:
        return self.available.column if self.available.rule == "column" else None

    @property
    def has_commits(self) -> bool:
        """Whether its dumps are the commits of a repository or a Delta table."""
        return self.available.rule in ("git", "delta")

    @property
    def snapshot_columns(self) -> dict[str, str]:
        """A snapshot's columns and their SQL types."""
        stamps = dict.fromkeys((AVAILABLE_AT, RECEIVED_AT) if self.stamps else (), "timestamp")
        return {column: sql_type(declared) for column, declared in (self.columns | stamps).items()}

    @model_validator(mode="after")
    def _consistent_columns(self) -> Self:
        for column in self.key:
            self.require("key", column)
        for column in (each for each in self.descriptions if each not in self.snapshot_columns):
            self.require("descriptions", column)
        self.require("tenant", self.tenant)
        self.require("revision", self.revision, ("integer",))
        if self.columns.get(self.retracted or "", "boolean") != "boolean":
            marked = "= 'D'" if self.columns[self.retracted or ""] == "text" else "IS NOT NULL"
            raise ValueError(
                f"retracted names {self.retracted!r}, which is not a boolean. Declare it as boolean, or make one: set "
                f'retracted = "is_deleted", declare that as boolean, and add '
                f'query = "SELECT *, {self.retracted} {marked} AS is_deleted FROM file".'
            )
        self.require("retracted", self.retracted)
        self.require("valid_to", self.valid_to, TIME_TYPES)
        self.require("available", self.available_column, TIME_TYPES)
        if self.event_time != RECEIVED_AT:
            self.require("event_time", self.event_time, TIME_TYPES)
        for column in self.optional:
            if column in (*self.identity, self.revision, self.available_column):
                raise ValueError(f"{column!r} identifies a version, so no file may lack it. Take it out of optional.")
        if self.revision in self.identity:
            raise ValueError(f"{self.revision!r} is the revision, so it cannot identify the row. Take it out of key.")
        return self

    @model_validator(mode="after")
    def _consistent_rules(self) -> Self:
        dump, database, rule = self.kind == "dump", self.url is not None, self.available.rule
        problems = {
            'give one place to read from. Set either path = "data/*.csv", or url and query.': (
                (self.path is not None) == database or (database and self.query is None)
            ),
            'a database has no file to date it. Set available = "receipt", or { column = "..." }.': (
                database and rule not in ("receipt", "column", "always")
            ),
            'a dump needs a key, to tell a changed row from a new one. Set key = ["..."].': (
                dump and not self.key and rule != "always"
            ),
            'a query\'s rows have no fixed order to identify them by. Set key = ["..."].': database and not self.key,
            'revision and retracted need a key, to tell which row they are about. Set key = ["..."].': (
                not self.key and bool(self.revision or self.retracted)
            ),
            f'with available = "{rule}", each delivery is the whole table. Set kind = "dump".': (
                (self.has_commits or rule == "always") and not dump
            ),
            'parts is for dumps in files. Remove it, or set kind = "dump" and a path.': (
                self.parts and (database or not dump or rule == "delta")
            ),
            'parts needs files that share a time, and with "receipt" none do. Date them by name, manifest or column.': (
                self.parts and rule == "receipt"
            ),
            'since is for dumps that say their own time. Remove it, or set kind = "dump" and another available.': (
                self.since is not None and (not dump or rule in ("receipt", "always"))
            ),
            'max_silence would skip every partition of a table with available = "always". Remove it.': (
                rule == "always" and self.max_silence is not None
            ),
            'keys is for a log that is read from a database. Remove it, or set url and kind = "log".': (
                self.keys is not None and (dump or not database)
            ),
            'available = "git" reads a repository, and a bucket is none. Choose another form of availability.': (
                rule == "git" and s3.is_s3(self.path)
            ),
            'on_backdated = "defer" is for logs only. Choose "accept" or "reject".': (
                dump and self.on_backdated == "defer"
            ),
            'max_vanish is for dumps only, or for a log with keys. Remove it, or set kind = "dump".': (
                not dump and self.keys is None and "max_vanish" in self.model_fields_set
            ),
            'without a key a stored record may not change. Remove on_conflict, or set key = ["..."].': (
                not self.key and self.on_conflict == "last"
            ),
        }
        for message, found in problems.items():
            if found:
                raise ValueError(message)
        return self

    @model_validator(mode="after")
    def _consistent_polling(self) -> Self:
        if self.is_incremental and (self.kind == "dump" or not self.available_column):
            raise ValueError(
                'query has $since, so it returns only the newest rows. Set kind = "log" and available = { '
                'column = "..." }.'
            )
        if self.overlap and not self.is_incremental:
            raise ValueError(
                "overlap moves $since back, and no database query here has that. Add $since, or remove it."
            )
        return self

    @property
    def is_incremental(self) -> bool:
        """Whether it is read from a database by a query with `$since`."""
        return bool(self.url and self.query and with_parameter(self.query, "since", "") != self.query)
