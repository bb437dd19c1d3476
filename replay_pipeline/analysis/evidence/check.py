"""Recompute a published result from the files beside this script. index.html says what they are.

    pip install duckdb
    python check.py [FOLDER]

The exit status is 0 only if the rows are the published ones. It changes no file, and uses no network.
"""

import glob
import hashlib
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

from replay_pipeline.digest.encoding import digest_from, encode_row, literal, quoted
from replay_pipeline.project.parameters import with_parameters

CHECKSUMS, CONTENTS = "SHA256SUMS", "evidence.json"
TOLERANCE = 1e-12
SAME = "the SQL as written gives the same rows"
ROUNDED = "the SQL as written gives the same rows, but for the last digits of floating-point numbers"
NOT_RUN = "DuckDB alone cannot run the SQL as written to the recorded columns, so it was not compared"
LEFT_OUT = "the SQL needs a column that was left out of this folder"
# The publisher stores an interval whose hours amount to over 292 years as days.
AS_DAYS = (
    "CASE WHEN abs(hour({0}) * 3600000000::HUGEINT + minute({0}) * 60000000 + microsecond({0})) > 9223372036854775 "
    "THEN {0} - to_hours(hour({0}) // 24 * 24) + to_days((hour({0}) // 24)::INT) ELSE {0} END"
)


class Failed(Exception):
    """The folder does not show what it claims."""


@dataclass
class Table:
    """An entry of evidence.json. Of its `columns`, only those that the result needs are `held`.

    Its rows are in `file`, or are computed by the SQL in `run`, or both. Either way they must have `digest`.
    `written` is the SQL as its author wrote it. If that gives other rows, they must have `written_digest`.
    If it cannot be run, that is the checksum of its text.
    `reads` maps the names in the SQL to earlier tables. `given` says why the rows cannot be recomputed.
    If it `is_streamed`, what its SQL gives depends on DuckDB's plan, and so it gets each input as a `Stream`.
    Computed rows are sorted by all columns. Where some of those are left out, the file `order` has each row's place.
    SQL that carries whole rows along gets NULL for the `blank` columns of each input, which it never names.
    """

    name: str
    columns: dict[str, str]
    held: list[str]
    rows: int = 0
    digest: str = ""
    file: str | None = None
    run: str | None = None
    written: str | None = None
    written_digest: str | None = None
    reads: dict[str, str] = field(default_factory=dict)
    is_streamed: bool = False
    given: str | None = None
    order: str | None = None
    blank: dict[str, list[str]] = field(default_factory=dict)


def verify(db: duckdb.DuckDBPyConnection, folder: Path) -> Iterator[str]:
    """Check everything, and yield a line for each finding. Raises Failed or duckdb.Error."""
    listed = verify_files(folder)
    contents = json.loads((folder / CONTENTS).read_bytes())
    tables = [Table(**each) for each in contents["tables"]]
    named = {file for each in tables for file in (each.file, each.run, each.written, each.order) if file}
    if unlisted := {CONTENTS, *named} - listed:
        raise Failed(f"{min(unlisted)} is not listed in {CHECKSUMS}.")
    if not (tables[-1].file and all(each.file or each.run for each in tables)):
        raise Failed(f"{CONTENTS} has a table without rows.")
    yield f"{contents['title']}\n\nAll {len(listed)} files have their checksums."

    engine = Engine(db, folder, contents["time_zone"], contents["parameters"])
    for table in tables:
        if table.file and engine.load(table) != (table.digest, table.rows):
            raise Failed(f"The rows in {table.file} do not have the digest that is recorded for {table.name}.")
        if table.order:
            db.execute(f"CREATE TABLE {stored(f'order of {table.name}')} AS FROM {engine.parquet(table.order)}")
    db.execute("SET enable_external_access = false")  # from here on, SQL can read no file

    unshown = []
    for table in tables:
        size = f"{table.name}, {in_rows(table.rows)}"
        if table.run:
            digest, rows = engine.compute(table, table.run, table.name)
            if (digest, rows) != (table.digest, table.rows):
                raise Failed(f"{table.run} gives other rows than those recorded for {table.name}: {rows:,}, {digest}.")
            yield f"Recomputed      {size}"
            for name, columns in table.blank.items():
                yield f"                it gets no values for {', '.join(columns)} of {name}, which it never names"
            if table.order:
                engine.arrange(table)
                yield "                their order, which can decide ties and last digits, is taken as given"
        else:
            yield f"Taken as given  {size}: {table.given}"
        if table.written and table.written != table.run:
            digest, finding = engine.compare_written(table)
            if not finding.startswith(SAME):
                if digest != table.written_digest:
                    raise Failed(f"{table.written} does not give the rows of {table.name}: {finding}.")
                unshown.append(table.name)
            yield f"                {finding}"

    result = tables[-1]
    claim = "The recomputed rows are the published ones" if result.run else "The published rows have their digest"
    yield f"\nPASSED. {claim}{'' if result.run else ', but were NOT recomputed'}."
    if unshown:
        yield f"NOT SHOWN: that the SQL as written accounts for the rows of {', '.join(unshown)}."
    yield from contents["notes"]
    yield f"Digest of the rows:     {result.digest}\nChecksum of the folder: {sha256(folder / CHECKSUMS)}"


def verify_files(folder: Path) -> set[str]:
    """Returns the names of the files."""
    lines = (folder / CHECKSUMS).read_text(encoding="utf-8").splitlines()
    checksums = {name: checksum for checksum, _, name in (line.partition("  ") for line in lines)}
    for name, checksum in checksums.items():
        if not (folder / name).is_file() or sha256(folder / name) != checksum:
            raise Failed(f"{name} is missing, or was changed after the folder was written.")
    return set(checksums)


def in_rows(number: int) -> str:
    return f"{number:,} row{'' if number == 1 else 's'}"


def sha256(file: Path) -> str:
    found = hashlib.sha256()
    with file.open("rb") as content:
        while block := content.read(2**20):
            found.update(block)
    return found.hexdigest()


class Engine:
    """It keeps each table in the database, under its name. The methods that fill one return its digest and size."""

    def __init__(self, db: duckdb.DuckDBPyConnection, folder: Path, zone: str, parameters: dict[str, str]) -> None:
        db.execute(f"SET GLOBAL TimeZone = {literal(zone)}; SET GLOBAL Calendar = 'gregorian'; SET threads = 1")
        db.execute("SET enable_progress_bar = false")
        self.db, self.folder = db, folder
        self.tables: dict[str, Table] = {}
        self.numbers = count()
        self.times = {
            name: f"(CAST({literal(value)} AS {'DATE' if name == 'partition_date' else 'TIMESTAMPTZ'}))"
            for name, value in parameters.items()
        }

    def load(self, table: Table) -> tuple[str, int]:
        """In the order of the file, which decides ties."""
        rows = self.parquet(str(table.file))
        if self.db.sql(f"FROM {rows}").columns != (table.held or ["present"]):
            raise Failed(f"{table.file} has other columns than those recorded for {table.name}.")
        try:
            return self.fill(self.db, table, table.name, rows, "")
        except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
            raise Failed(f"The rows in {table.file} cannot be read with their recorded types. {error}") from None

    def parquet(self, file: str) -> str:
        return f"read_parquet({literal(glob.escape(str(self.folder / file)))}, hive_partitioning = false)"

    def compute(self, table: Table, file: str, into: str) -> tuple[str, int]:
        """A SQL file has its variables, its macros, and then its query. The rows are sorted by all columns."""
        *preamble, query = (
            each.query for each in self.db.extract_statements((self.folder / file).read_bytes().decode())
        )
        values, macros = dict(self.times), []
        for statement in preamble:
            if variable := re.fullmatch(r"\s*SET VARIABLE (\w+) = (.*?);?\s*", statement, re.DOTALL):
                values[variable[1]] = variable[2]
            else:
                macros.append(statement)
        with self.with_inputs(table) as db:
            create_macros(db, [with_parameters(each, values)[0] for each in macros])
            db.execute(f'CREATE VIEW "the query" AS {with_parameters(query, values)[0]}')
            # A column without an alias is named after its SQL, in which each $name now has its value.
            found, wanted = db.sql('FROM "the query"').columns, list(table.columns)
            names = [wanted[at] if "$" in "".join(wanted[at : at + 1]) else name for at, name in enumerate(found)]
            if sorted(map(str.lower, names)) != sorted(map(str.lower, wanted)):
                raise Failed(f"{file} gives other columns than those recorded for {table.name}.")
            return self.fill(db, table, into, f'"the query" AS q({", ".join(map(quoted, names))})', "ORDER BY ALL")

    def arrange(self, table: Table) -> None:
        rows, places = stored(table.name), stored(f"order of {table.name}")
        if self.row(f"SELECT count(*) FROM {places}")[0] != table.rows:
            raise Failed(f"{table.order} does not have a place for each of the rows of {table.name}.")
        arranged = f"SELECT a.* FROM {rows} AS a POSITIONAL JOIN {places} AS b ORDER BY b.place"
        self.db.execute(f"CREATE OR REPLACE TABLE {rows} AS {arranged}")

    @contextmanager
    def with_inputs(self, table: Table) -> Iterator[duckdb.DuckDBPyConnection]:
        """An empty catalog with a view of each input. `NAME in order` also numbers the rows, in `_tie`."""
        with self.db.cursor() as db:
            catalog = quoted(f"step {next(self.numbers)}")
            db.execute(f"SET enable_progress_bar = false; ATTACH ':memory:' AS {catalog}; USE {catalog}")
            for name, read in ((name, self.tables[each]) for name, each in table.reads.items()):
                origin = stored(read.name)
                if table.is_streamed:
                    db.register(f"{name} streamed", Stream(self.db, held_rows(read)))
                    origin = quoted(f"{name} streamed")
                values = {column: f"error({literal(LEFT_OUT)})::{kind}" for column, kind in read.columns.items()}
                values |= {column: quoted(column) for column in read.held}
                values |= {column: f"NULL::{read.columns[column]}" for column in table.blank.get(read.name, ())}
                rows = f"SELECT {', '.join(f'{each} AS {quoted(name)}' for name, each in values.items())} FROM {origin}"
                schema, _, view = name.rpartition(".")
                db.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(schema or 'main')}")
                db.execute(f"CREATE VIEW {quoted(schema or 'main')}.{quoted(view)} AS {rows}")
                numbered = f"SELECT *, row_number() OVER () - 1 AS _tie FROM ({rows})"
                db.execute(f"CREATE VIEW {quoted(name.replace('.', ' ') + ' in order')} AS {numbered}")
            yield db

    def fill(self, db: duckdb.DuckDBPyConnection, table: Table, into: str, rows: str, order: str) -> tuple[str, int]:
        """Of a table that holds no column, only the number of rows is kept."""
        self.tables[table.name] = table
        found = db.sql(f"FROM {rows}")
        kinds = {name.lower(): str(kind) for name, kind in zip(found.columns, found.types, strict=True)}
        held = {name: table.columns[name] for name in table.held}
        values = (as_recorded(name, kinds.get(name.lower()), kind) for name, kind in held.items())
        declared = ", ".join(f"{quoted(name)} {kind}" for name, kind in held.items())
        db.execute(f"CREATE OR REPLACE TABLE {stored(into)} ({declared or 'present BOOLEAN'})")
        db.execute(f"INSERT INTO {stored(into)} SELECT {', '.join(values) or 'true'} FROM {rows} {order}")
        return self.digest(stored(into))

    def digest(self, rows: str) -> tuple[str, int]:
        """It is made from the columns' names and types, the number of rows, and the sum of the rows' MD5 hashes."""
        found = self.db.sql(f"FROM {rows}")
        schema, spelling = encode_row(dict(zip(found.columns, found.types, strict=True)))
        halves = f"sum((h & {2**64 - 1}::UHUGEINT)::UBIGINT), sum((h >> 64)::UBIGINT)"
        size, low, high = self.row(f"SELECT count(*), {halves} FROM (SELECT md5_number({spelling}) AS h FROM {rows})")
        return digest_from(schema, size, (low or 0) + ((high or 0) << 64)), size

    def compare_written(self, table: Table) -> tuple[str, str]:
        """Run the SQL as it was written. Returns the digest of its rows, and how they compare with the table's."""
        try:
            digest, size = self.compute(table, str(table.written), "as written")
        except (duckdb.Error, Failed):
            return sha256(self.folder / str(table.written)), NOT_RUN
        if digest == table.digest:
            return digest, SAME
        lacking, largest = self.differences(table, stored(table.name), stored("as written"))
        by = f" (the largest difference is {largest:.2g})" if largest else ""
        if size == table.rows and not lacking:
            return digest, ROUNDED + by
        return digest, f"the SQL as written gives {in_rows(size)}, and lacks {lacking:,} of these {table.rows:,}{by}"

    def differences(self, table: Table, ours: str, theirs: str) -> tuple[int, float | None]:
        """How many of our rows they lack, and the largest difference between the floats of rows that otherwise agree.

        Floats count as equal within TOLERANCE of their column's largest, since a small value may be a difference of
        large ones.
        """
        floats = [quoted(name) for name in table.held if table.columns[name] in ("DOUBLE", "FLOAT")]
        exact = [name for name in map(quoted, table.held) if name not in floats]
        if not floats:
            return self.row(f"SELECT count(*) FROM (FROM {ours} EXCEPT ALL FROM {theirs})")[0], None
        largest = self.row(f"SELECT {', '.join(f'max(abs({x})) FILTER (isfinite({x}))' for x in floats)} FROM {ours}")
        scales = {name: f"'{each or sys.float_info.min}'::DOUBLE" for name, each in zip(floats, largest, strict=True)}
        order = ", ".join([*(f"round({name} / {scale}, 9)" for name, scale in scales.items()), *floats])
        place = f"row_number() OVER (PARTITION BY {', '.join(exact) or 'NULL'} ORDER BY {order})"
        unmatched = (
            f'(SELECT *, {place} AS "the place" FROM (FROM {one} EXCEPT ALL FROM {other}))'
            for one, other in ((ours, theirs), (theirs, ours))
        )
        paired = " AND ".join(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in [*exact, '"the place"'])
        gaps = {name: f"if(a.{name} IS NOT DISTINCT FROM b.{name}, 0, abs(a.{name} - b.{name}))" for name in floats}
        near = " AND ".join(f"{gaps[name]} <= {TOLERANCE} * {scale}" for name, scale in scales.items())
        lacking, gap = self.row(
            f"""SELECT count(*) FILTER ((b."the place" > 0 AND {near}) IS NOT TRUE),
                max(greatest({", ".join(gaps.values())}))
            FROM {next(unmatched)} AS a LEFT JOIN {next(unmatched)} AS b ON {paired}"""
        )
        return lacking, gap

    def row(self, query: str) -> tuple[Any, ...]:
        return self.db.execute(query).fetchall()[0]


class Stream:
    """Rows of which DuckDB knows nothing beforehand. The publisher gave it such, so it makes the same plan."""

    def __init__(self, db: duckdb.DuckDBPyConnection, query: str) -> None:
        self.db, self.query = db, query

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.db.cursor().sql(self.query).__arrow_c_stream__()


def stored(name: str) -> str:
    return f"memory.main.{quoted(name)}"


def held_rows(table: Table) -> str:
    return f"SELECT {', '.join(map(quoted, table.held)) or 'true AS present'} FROM {stored(table.name)}"


def as_recorded(column: str, found: str | None, kind: str) -> str:
    """A column with its recorded type. A value that this would change is an error."""
    value = own = quoted(column)
    if found != kind:
        lossy = f"error({literal(f'{column} has a value that {kind} cannot hold exactly')})"
        value = f"if(cast_to_type({own}::{kind}, {own}) IS NOT DISTINCT FROM {own}, {own}::{kind}, {lossy})"
    return AS_DAYS.format(f"({value})") if kind == "INTERVAL" else value


def create_macros(db: duckdb.DuckDBPyConnection, statements: list[str]) -> None:
    """A macro that calls another is created after it."""
    while statements:
        waiting = []
        for statement in statements:
            try:
                db.execute(statement)
            except (duckdb.CatalogException, duckdb.BinderException):
                waiting.append(statement)
                if waiting == statements:
                    raise
        statements = waiting


def main() -> int:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    with tempfile.TemporaryDirectory() as spill:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config={**offline, "python_enable_replacements": False, "temp_directory": spill}) as db:
            try:
                for line in verify(db, folder.resolve()):
                    print(line.encode("ascii", "backslashreplace").decode(), flush=True)
            except Failed as error:
                print(f"\nFAILED. {str(error).encode('ascii', 'backslashreplace').decode()}")
            except (duckdb.Error, OSError, ValueError, LookupError, TypeError) as error:
                print(f"\nFAILED. The check could not be completed: {error!a}")
            else:
                return 0
    print(f"This is DuckDB {duckdb.__version__}. index.html names the release with which the check passed.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
