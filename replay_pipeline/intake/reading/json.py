"""JSON: an array of objects, one object to a line, or a document with an array of them inside."""

import json
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, islice
from pathlib import Path

import duckdb

from replay_pipeline import duck
from replay_pipeline.intake.reading import limits, queries
from replay_pipeline.intake.reading.decoding import CHUNK, copy_rest, empty_file, open_text
from replay_pipeline.intake.reading.headers import HeaderMatcher, check_width, duplicate_header
from replay_pipeline.intake.reading.json_documents import FORMS, records_in
from replay_pipeline.intake.reading.raw import RawColumn, RawTable, ReadError, Scratch, not_together
from replay_pipeline.intake.reading.written_numbers import FRACTION
from replay_pipeline.project.columns import exact_key
from replay_pipeline.project.sources import ReadSettings
from replay_pipeline.sql.guard import Select

_TEXTS = "reading_texts"
_OBJECTS = "reading_objects"
_STRING = r'"(?:[^"\\]|\\.)*"'
# DuckDB's JSON functions pass fractions through a double. So numbers are first made strings, behind a mark that no
# text of the file begins with.
_NUMBER_MARK = f"\ufdd0{secrets.token_hex(3)}"
_UP_TO_NUMBER = rf'((?:{_STRING}|[^"\d])*?)(-?\d[\d.eE+-]*)'
_SAMPLE = 1000


def json_cells(
    scratch: Scratch,
    file: Path,
    suffix: str,
    settings: ReadSettings,
    matcher: HeaderMatcher | None,
    query: Select | None = None,
) -> RawTable:
    """Without `matcher`, each key is a column as it is written."""
    with open_text(file, settings.encoding, newline=None) as text:
        source = copy_rest(scratch, text)
    form, array = _form(source, suffix), None
    if form == "unstructured" and (array := records_in(source, settings.records, matcher, query)):
        source.write_text(array.text, encoding="utf-8")
        form = "array"

    def place(record: int) -> str:
        if form != "newline_delimited":
            return f"record {record}"
        with source.open("rb") as lines:
            filled = (number for number, line in enumerate(lines, 1) if line.strip() not in (b"", b"null"))
            return f"line {next(islice(filled, record - 1, None), record)}"

    _load(scratch, [source], form)
    if settings.records and not array:
        _refuse_envelopes(scratch, settings.records)
    return replace(_cells(scratch, place, settings, matcher), records=array.path if array else None)


def _refuse_envelopes(scratch: Scratch, records: str) -> None:
    keys = records.split(".")
    if duck.rows(
        scratch.db, f"SELECT 1 FROM {_TEXTS} WHERE json_type(json, {duck.text('/' + '/'.join(keys))}) = 'ARRAY' LIMIT 1"
    ):
        problem = f"it holds a series of documents, each with its own {records}, and records reads a single one."
        items = f"SELECT unnest(({queries.nested(tuple(keys))})::JSON::JSON[]) AS item FROM file"
        query = queries.as_setting(f"SELECT item->>'id' AS id FROM ({items})")
        raise ReadError("", problem, f"Remove records, and name each column in a query such as:\n{query}")


def is_json_lines(file: Path, suffix: str, settings: ReadSettings) -> bool:
    """Whether DuckDB can scan it as it is."""
    with file.open("rb") as raw:
        return raw.read(1) == b"{" and suffix != ".json" and settings.encoding == "utf-8" and not settings.records


def json_lines_together(
    scratch: Scratch, files: Sequence[Path], settings: ReadSettings, matcher: HeaderMatcher | None
) -> RawTable:
    """Raises ReadError unless all records have the same keys, as then no file lacks a column that another has.

    For a query they must be nested alike too, since that decides the types of its columns.
    """
    _load(scratch, files, "newline_delimited")
    cells = _cells(scratch, str, settings, matcher)
    shapes = "keys" if matcher else "(keys, [each IN ('OBJECT', 'ARRAY') FOR each IN types])"
    if duck.row(scratch.db, f"SELECT count(DISTINCT {shapes}) FROM {_OBJECTS}")[0] > 1:
        raise not_together()
    return cells


def _cells(
    scratch: Scratch, place: Callable[[int], str], settings: ReadSettings, matcher: HeaderMatcher | None
) -> RawTable:
    db = scratch.db
    _check_depth(db)
    scratch.create(
        "TABLE",
        _OBJECTS,
        f"""SELECT starts_with(json, '{{') AS is_object, json_keys(json) AS keys,
            json_extract_string(json, '$.*') AS texts, json_type(json, '$.*') AS types, _part FROM {_TEXTS}""",
    )
    aliases = _keys(db, place, matcher)
    headers = [each[0] for each in aliases]

    def position(index: int) -> str:
        return f"coalesce({', '.join(f'list_position(keys, {duck.text(key)})' for key in aliases[index])})"

    def cell(index: int, _: str) -> RawColumn:
        at = position(index)
        typed = f"starts_with(texts[{at}], '{_NUMBER_MARK}')"
        return RawColumn(
            f"if({typed}, texts[{at}][{len(_NUMBER_MARK) + 1}:], texts[{at}])",
            typed=typed,
            unfit=f"CASE WHEN types[{at}] IN ('OBJECT', 'ARRAY') THEN 'a nested value' END",
        )

    @cache
    def nesting() -> set[str]:
        pairs = f"SELECT unnest(keys) AS key, unnest(types) AS type FROM {_OBJECTS}"
        return {
            key for (key,) in duck.rows(db, f"SELECT DISTINCT key FROM ({pairs}) WHERE type IN ('OBJECT', 'ARRAY')")
        }

    def for_query(index: int) -> str:
        at, scalar = position(index), cell(index, "text")
        if headers[index] not in nesting():
            marked = f"if({scalar.typed}, replace({scalar.value}, '.', ','), {scalar.value})"
            return marked if settings.decimal_mark == "," else scalar.value
        # A number that a double would round stays a string, so that ->> gives all its digits.
        text = f"""if(types[{at}] = 'VARCHAR', to_json(texts[{at}])::VARCHAR, texts[{at}])"""
        short = duck.text(rf'"{_NUMBER_MARK}(-?\d+|-?[\d.]{{1,16}}([eE][+-]?\d\d?)?)"')
        return rf"replace(regexp_replace({text}, {short}, '\1', 'g'), '{_NUMBER_MARK}', '')::JSON"

    @cache
    def scalars() -> list[tuple[tuple[str, ...], bool]]:
        texts = duck.rows(db, f"SELECT json(json) FROM {_TEXTS} LIMIT {_SAMPLE}")
        return list(dict.fromkeys(each for (text,) in texts for each in _paths(json.loads(text, parse_int=float))))

    def fractions(typed: bool) -> set[str]:
        found = f"""unnest(regexp_extract_all(json, '"{_NUMBER_MARK if typed else ""}({FRACTION})"', 1))"""
        return {text for (text,) in duck.rows(db, f"SELECT DISTINCT {found} FROM {_TEXTS}")}

    return RawTable(
        headers,
        _OBJECTS,
        cell,
        place,
        for_query=for_query,
        nested=lambda: list(dict.fromkeys(path for path, _ in scalars())),
        strings=lambda: [path for path, is_string in scalars() if is_string],
        has_typed_numbers=True,
        fractions=fractions,
    )


def _paths(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each with whether it leads to a string."""
    if not isinstance(value, dict):
        yield path, isinstance(value, str) and not value.startswith(_NUMBER_MARK)
        return
    for key, inner in value.items():
        yield from _paths(inner, (*path, key))


def _form(source: Path, suffix: str) -> str:
    with source.open("rb") as raw:
        start = raw.read(CHUNK).lstrip()
    if not start:
        raise empty_file()
    return "array" if start.startswith(b"[") else "unstructured" if suffix == ".json" else "newline_delimited"


def _load(scratch: Scratch, files: Sequence[Path], form: str) -> None:
    """The 0 that is appended lets the last match reach the end, so that no match begins inside a string."""
    source = files[0]
    marked = rf"""regexp_replace(json || ' 0', {duck.text(_UP_TO_NUMBER)}, '\1"{_NUMBER_MARK}\2"', 'g')"""
    quoted = f"{marked}[:-{len(_NUMBER_MARK) + 5}]"
    query = rf"""SELECT if(regexp_matches(json, '[:,\[]\s*-?\d+[.eE]'), {quoted}, json::VARCHAR) AS json,
            file_index::BIGINT AS _part
        FROM read_json_objects([{", ".join(map(duck.path, files))}], format = '{form}', compression = 'uncompressed',
            hive_partitioning = false, maximum_object_size = {limits.JSON_RECORD_BYTES})"""
    if form != "array":  # a line that is only null is an empty row, such as Kafka's tombstone
        query += " WHERE json <> 'null'"
    try:
        scratch.create("TABLE", _TEXTS, query)
    except (duckdb.InvalidInputException, UnicodeDecodeError) as error:
        if "maximum_object_size" in str(error):
            raise ReadError("", f"one JSON value is over {limits.JSON_RECORD_BYTES:,} bytes long.", FORMS) from None
        _raise_syntax_error(source, form)
        raise
    if form == "array":  # DuckDB takes the end of the file for the end of an array
        with source.open("rb") as raw:
            raw.seek(max(0, source.stat().st_size - CHUNK))
            if not raw.read().rstrip().endswith(b"]"):
                _raise_syntax_error(source, form)


def _raise_syntax_error(source: Path, form: str) -> None:
    """DuckDB counts bytes within a buffer; people need the line."""
    decoder = json.JSONDecoder(parse_int=str, object_pairs_hook=lambda _: None)
    with source.open(encoding="utf-8", newline="\n") as text:
        for line, part in enumerate(map(str.rstrip, text if form == "newline_delimited" else [text.read()]), 1):
            try:
                at = 0
                while more := re.compile(r"[^ \t\r\n]").search(part, at):
                    if at and form != "unstructured":
                        raise json.JSONDecodeError("Extra data", part, more.start())
                    at = decoder.raw_decode(part, more.start())[1]
            except json.JSONDecodeError as error:
                problem = f"this is not valid JSON: {error.msg.lower().removesuffix(' at')} at column {error.colno}."
                remedy = "Correct the file. If it was cut short, deliver it again."
                raise ReadError(f"line {line + error.lineno - 1}", problem, remedy) from None
            except RecursionError:
                raise _too_deep() from None


def _check_depth(db: duck.Connection) -> None:
    not_brackets = duck.text(rf'{_STRING}|[^"\[\]{{}}]+')
    for (brackets,) in duck.rows(
        db,
        f"""SELECT DISTINCT regexp_replace(json, {not_brackets}, '', 'g') FROM {_TEXTS}
        WHERE strlen(json) - strlen(replace(replace(json, '[', ''), '{{', '')) > {limits.JSON_DEPTH}""",
    ):
        if max(accumulate(1 if each in "[{" else -1 for each in brackets), default=0) > limits.JSON_DEPTH:
            raise _too_deep()


def _too_deep() -> ReadError:
    return ReadError("", f"the JSON is nested over {limits.JSON_DEPTH} levels deep.", FORMS)


def _keys(db: duck.Connection, place: Callable[[int], str], matcher: HeaderMatcher | None) -> list[list[str]]:
    """Each column's keys, as written over all records. A file with no records counts as having every column.

    Where one record has both `id` and `ID`, they are two columns, and the one spelled as it was declared is read.
    """
    layouts = duck.rows(db, f"SELECT min(rowid) + 1, is_object, keys FROM {_OBJECTS} GROUP BY ALL ORDER BY 1")
    aliases: dict[str, dict[str, None]] = {}
    other: set[str] = set()
    for record, is_object, keys in layouts:
        if not is_object:
            raise ReadError(place(record), "the record is not a JSON object.", FORMS)
        seen: dict[str, list[str]] = {}
        for key, owner in zip(keys, matcher.owners(keys) if matcher else keys, strict=True):
            column = owner or f" {exact_key(key)}"
            seen.setdefault(column, []).append(key)
            aliases.setdefault(column, {})[key] = None
        for column, twins in ((column, twins) for column, twins in seen.items() if twins[1:] and column[:1] != " "):
            spelled = [key for key in twins if matcher and key in matcher.spellings]
            if len(spelled) != 1:
                raise duplicate_header(place(record), twins[0], twins[1], column)
            other.update(set(twins) - set(spelled))
        check_width(len(aliases), "")
    if matcher and not layouts:
        return [[column] for column in matcher.columns]
    return [[key for key in each if key not in other] for each in aliases.values()]
