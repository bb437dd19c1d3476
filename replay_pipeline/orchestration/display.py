"""Rows and users' text as Dagster shows them. Tables and plain text render inline; Markdown hides behind a link."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime

import dagster as dg
import pyarrow as pa

_CELL_LENGTH = 200
_EXACT_IN_A_BROWSER = 2**53


def schema(columns: Mapping[str, str], descriptions: Mapping[str, str | None] | None = None) -> dg.TableSchema:
    described = {name.lower(): each for name, each in (descriptions or {}).items()}
    return dg.TableSchema([dg.TableColumn(name, kind, described.get(name.lower())) for name, kind in columns.items()])


def table(rows: Sequence[Mapping[str, object]]) -> dg.TableMetadataValue:
    """There must be at least one row."""
    records = [dg.TableRecord({name: cell(value) for name, value in row.items()}) for row in rows]
    return dg.MetadataValue.table(records, schema(dict.fromkeys(rows[0], "string")))


def sample(rows: pa.Table) -> dg.TableMetadataValue:
    return table([{name: _value(rows[name][place]) for name in rows.column_names} for place in range(len(rows))])


def cell(value: object) -> str | int | float | None:
    """The value itself if a browser can show it exactly, and otherwise its text.

    >>> cell(7), cell(2**53 + 1), cell(float("nan")), cell([1, 2]), cell(True)
    (7, '9007199254740993', 'nan', '[1, 2]', 'true')
    """
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or (isinstance(value, int | float) and math.isfinite(value) and abs(value) < _EXACT_IN_A_BROWSER):
        return value
    text = value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else str(value)
    return text if len(text) <= _CELL_LENGTH else f"{text[:_CELL_LENGTH]}..."


def escaped(text: str) -> str:
    r"""Text for a field that is rendered as Markdown.

    >>> print(escaped("![x](y) <b> a_b"))
    \!\[x\](y) \<b\> a\_b
    """
    return re.sub(r"([\\`*_\[\]<>!#|~&])", r"\\\1", text)


def fenced(code: str, language: str) -> str:
    """A Markdown code block that nothing in the code can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.strip()}\n{fence}"


def _value(scalar: pa.Scalar) -> object:
    """Python cannot hold some of DuckDB's times, such as infinity. A preview must not fail the run for that."""
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        return "(out of range)"
