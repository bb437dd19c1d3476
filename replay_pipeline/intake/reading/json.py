"""JSON: an array of objects, one object to a line, or an object that wraps one array."""

import json
import re
from collections.abc import Callable
from itertools import accumulate, islice
from pathlib import Path

import duckdb

from replay_pipeline import duck
from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.decoding import CHUNK, copy_rest, empty_file, open_text
from replay_pipeline.intake.reading.headers import HeaderMatcher, check_width, duplicate_header
from replay_pipeline.intake.reading.raw import RawColumn, RawTable, ReadError, Scratch, excerpt
from replay_pipeline.project.columns import header_key

_TEXTS = "reading_texts"
_OBJECTS = "reading_objects"
_STRING = r'"(?:[^"\\]|\\.)*"'
# DuckDB's JSON functions pass fractions through a double. So numbers are first made strings, behind a noncharacter.
_NUMBER_MARK = "\ufdd0"
_UP_TO_NUMBER = rf'((?:{_STRING}|[^"\d])*?)(-?\d[\d.eE+-]*)'
_PUNCTUATION = re.compile(r"[ \t\n]*(.?)[ \t\n]*")
_FORMS = "Deliver an array of objects, or one object to a line."


def json_cells(scratch: Scratch, file: Path, suffix: str, encoding: str, matcher: HeaderMatcher | None) -> RawTable:
    """Without `matcher`, any array of objects counts as the records."""
    db = scratch.db
    with open_text(file, encoding, newline=None) as text:
        source = copy_rest(scratch, text)
    form = _form(source, suffix)
    if form == "unstructured" and (array := _wrapped_array(source, matcher)):
        source.write_text(array, encoding="utf-8")
        form = "array"

    def place(record: int) -> str:
        if form != "newline_delimited":
            return f"record {record}"
        with source.open("rb") as lines:
            filled = (number for number, line in enumerate(lines, 1) if line.strip())
            return f"line {next(islice(filled, record - 1, None), record)}"

    _load(scratch, source, form)
    _check_depth(db)
    scratch.create(
        "TABLE",
        _OBJECTS,
        f"""SELECT starts_with(json, '{{') AS is_object, json_keys(json) AS keys,
            json_extract_string(json, '$.*') AS texts, json_type(json, '$.*') AS types FROM {_TEXTS}""",
    )
    aliases = _keys(db, place, matcher)
    headers = [each[0] for each in aliases]

    def cell(index: int, _: str) -> RawColumn:
        at = f"coalesce({', '.join(f'list_position(keys, {duck.text(key)})' for key in aliases[index])})"
        typed = f"starts_with(texts[{at}], '{_NUMBER_MARK}')"
        return RawColumn(
            f"if({typed}, texts[{at}][2:], texts[{at}])",
            typed=typed,
            unfit=f"CASE WHEN types[{at}] IN ('OBJECT', 'ARRAY') THEN 'a nested value' END",
        )

    return RawTable(headers, _OBJECTS, cell, place)


def _form(source: Path, suffix: str) -> str:
    with source.open("rb") as raw:
        start = raw.read(CHUNK).lstrip()
    if not start:
        raise empty_file()
    return "array" if start.startswith(b"[") else "unstructured" if suffix == ".json" else "newline_delimited"


def _load(scratch: Scratch, source: Path, form: str) -> None:
    """The 0 that is appended lets the last match reach the end, so that no match begins inside a string."""
    quoted = rf"""regexp_replace(json || ' 0', {duck.text(_UP_TO_NUMBER)}, '\1"{_NUMBER_MARK}\2"', 'g')[:-6]"""
    query = rf"""SELECT if(regexp_matches(json, '[:,\[]\s*-?\d+[.eE]'), {quoted}, json::VARCHAR) AS json
        FROM read_json_objects({duck.path(source)}, format = '{form}', compression = 'uncompressed',
            hive_partitioning = false, maximum_object_size = {limits.JSON_RECORD_BYTES})"""
    try:
        scratch.create("TABLE", _TEXTS, query)
    except (duckdb.InvalidInputException, UnicodeDecodeError) as error:
        if "maximum_object_size" in str(error):
            raise ReadError("", f"one JSON value is over {limits.JSON_RECORD_BYTES:,} bytes long.", _FORMS) from None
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
    return ReadError("", f"the JSON is nested over {limits.JSON_DEPTH} levels deep.", _FORMS)


def _wrapped_array(source: Path, matcher: HeaderMatcher | None) -> str | None:
    """The text of the array that a lone object wraps. None if there is none, or the file is left to DuckDB."""
    if source.stat().st_size > limits.JSON_WRAPPER_BYTES:
        return None
    text = source.read_text(encoding="utf-8")
    try:
        members = _members(text)
    except (ValueError, RecursionError):
        return None
    arrays = [(key, value, span) for key, value, span in members if isinstance(value, list)]
    filled = [each for each in arrays if any(isinstance(item, tuple) for item in each[1])]
    fitting = [each for each in filled if matcher is None or matcher.fits(_all_keys(each[1]))]
    if not fitting and matcher and matcher.fits(key for key, _, _ in members):
        return None
    if len(rivals := fitting or filled) > 1:
        names = ", ".join(excerpt(key) for key, _, _ in rivals[:10])
        raise ReadError("", f"the object holds several arrays that could be the records: {names}.", _FORMS)
    return next((text[span] for _, _, span in rivals or [each for each in arrays if not each[1]]), None)


def _members(text: str) -> list[tuple[str, object, slice]]:
    """A lone object's keys and values, and where each value is written. An inner object is kept as its keys alone."""
    layouts: dict[tuple[str, ...], tuple[str, ...]] = {}

    def keys_only(pairs: list[tuple[str, object]]) -> tuple[str, ...]:
        keys = tuple(key for key, _ in pairs)
        return layouts.setdefault(keys, keys)

    def past(marks: str, at: int) -> tuple[str, int]:
        found = _PUNCTUATION.match(text, at)
        if not found or found[1] not in tuple(marks):
            raise ValueError(marks)
        return found[1], found.end()

    decode, members = json.JSONDecoder(parse_int=str, object_pairs_hook=keys_only).raw_decode, []
    mark, at = past("{", 0)
    while mark != "}":
        key, at = decode(text, at)
        start = past(":", at)[1]
        value, at = decode(text, start)
        members.append((str(key), value, slice(start, at)))
        mark, at = past(",}", at)
    return members if at == len(text) else []


def _all_keys(items: list[object]) -> set[str]:
    return {key for keys in {item for item in items if isinstance(item, tuple)} for key in keys}


def _keys(db: duck.Connection, place: Callable[[int], str], matcher: HeaderMatcher | None) -> list[list[str]]:
    """Each column's keys, as written over all records. A file with no records counts as having every column."""
    layouts = duck.rows(db, f"SELECT min(rowid) + 1, is_object, keys FROM {_OBJECTS} GROUP BY ALL ORDER BY 1")
    aliases: dict[str, dict[str, None]] = {}
    for record, is_object, keys in layouts:
        if not is_object:
            raise ReadError(place(record), "the record is not a JSON object.", _FORMS)
        seen: dict[str, str] = {}
        for key in keys:
            owner = matcher.owner(key) if matcher else None
            column = owner or header_key(key)
            if owner and column in seen:
                raise duplicate_header(place(record), seen[column], key, owner)
            seen[column] = key
            aliases.setdefault(column, {})[key] = None
        check_width(len(aliases), "")
    if matcher and not layouts:
        return [[column] for column in matcher.columns]
    return [list(each) for each in aliases.values()]
