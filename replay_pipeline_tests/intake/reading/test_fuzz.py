"""Damaged files are refused, or else give the rows that are known to be in them."""

import csv
import gzip
import io
import json
import random
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replay_pipeline.errors import InputError

COLUMNS = {"id": "integer", "at": "timestamp", "x": "decimal(6,2)", "note": "text"}
CELLS = [
    (1, "2026-01-01 10:00", 1.5, 'a, "b"'),
    (22, "2026-01-02T10:00Z", 2, "c"),
    (333, "2026-07-03 10:00", -30.25, "d e"),
]
ROWS = [
    ("1", "2026-01-01 09:00:00+00", "1.50", 'a, "b"'),
    ("22", "2026-01-02 10:00:00+00", "2.00", "c"),
    ("333", "2026-07-03 08:00:00+00", "-30.25", "d e"),
]
CSV = b'id,at,x,note\n1,2026-01-01 10:00,1.5,"a, ""b"""\n22,2026-01-02T10:00Z,2,c\n333,2026-07-03 10:00,-30.25,d e\n'
OBJECTS = [json.dumps(dict(zip(COLUMNS, cells, strict=True))).encode() for cells in CELLS]
TEXTS = {"f.csv": CSV, "f.json": b"[\n%b\n]\n" % b",\n".join(OBJECTS), "f.jsonl": b"%b\n" % b"\n".join(OBJECTS)}
ROUNDS = 30
UNKNOWN = object()


def mutated(content, chance):
    """Most damage is refused, so half of the time it is one digit or separator, which often leaves a readable file."""
    content = bytearray(content)
    if chance.random() < 0.5:
        at = chance.choice([at for at, byte in enumerate(content) if chr(byte).isalnum()])
        content[at : at + chance.randint(0, 1)] = bytes([chance.choice(b"0179 ,")])
        return bytes(content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(content) + 1)
        new = chance.choice([b"", chance.randbytes(1), bytes([chance.choice(b'",;\n\r\t\0 .-e9[{}\\')])])
        content[at : at + chance.choice([0, 1, 1, len(new), 8])] = new
    return bytes(content)


def rows_of(read, content, name):
    return [row[: len(COLUMNS)] for row in read.rows(content, COLUMNS, name, "Europe/Oslo", time_column="at")]


def accepted(read, content, name):
    """The damaged copies that were not refused, each with its rows."""
    assert rows_of(read, content, name) == ROWS
    chance, found = random.Random(name), {}
    for _ in range(ROUNDS):
        if (damaged := mutated(content, chance)) != content:
            with suppress(InputError):
                found[damaged] = rows_of(read, damaged, name)
    return found


def records(content, name):
    """The records as Python's own parsers find them. None if they find none with the declared columns."""
    try:
        text = content.decode()
        if name == "f.csv":
            lines = csv.reader(io.StringIO(text, newline=""), strict=True, skipinitialspace=True)
            head, *rest = ([cell.strip() for cell in line] for line in lines if "".join(line).strip())
            found = [dict(zip(head, line, strict=True)) for line in rest]
        elif name == "f.json":
            found = json.loads(text)
        else:
            found = [json.loads(line) for line in text.split("\n") if line.strip()]
        return [[record[column] for column in COLUMNS] for record in found]
    except (ValueError, KeyError, TypeError, csv.Error):
        return None


def value_of(cell, column):
    """What a cell must be read as, where that takes no reader to tell."""
    text, place = str(cell), list(COLUMNS).index(column)
    if text == "":
        return None
    if column == "note" and isinstance(cell, str):
        return cell
    if column == "id" and re.fullmatch(r"-?[0-9]+", text):
        return str(int(text))
    if column == "x" and re.fullmatch(r"-?[0-9]+(\.[0-9]{1,2})?", text) and float(text):
        return f"{float(text):.2f}"
    return {str(cells[place]): row[place] for cells, row in zip(CELLS, ROWS, strict=True)}.get(text, UNKNOWN)


def check_text(name, damaged, rows):
    """Each record whose line is whole is there, once and in order, and each plain cell has its value."""
    lines = [line.rstrip(b",") for line in damaged.split(b"\n")]
    originals = CSV.splitlines()[1:] if name == "f.csv" else OBJECTS
    whole = [row for row, line in zip(ROWS, originals, strict=True) if line in lines]
    assert [row for row in rows if row in whole] == whole, damaged
    if (found := records(damaged, name)) is not None:
        assert len(rows) == len(found), damaged
        for row, cells in zip(rows, found, strict=True):
            for value, cell, column in zip(row, cells, COLUMNS, strict=True):
                assert value_of(cell, column) in (value, UNKNOWN), damaged


@pytest.mark.slow
@pytest.mark.parametrize("name", TEXTS)
def test_damaged_text_is_refused_or_keeps_what_is_whole(read, name):
    found = accepted(read, TEXTS[name], name)
    assert found
    for damaged, rows in found.items():
        check_text(name, damaged, rows)


@pytest.mark.parametrize(
    "rows", [[], ROWS[1:], ROWS[::2], ROWS[::-1], [*ROWS, ROWS[0]], [ROWS[0], ("29", *ROWS[1][1:]), ROWS[2]]]
)
@pytest.mark.parametrize("name", TEXTS)
def test_a_misreading_would_be_noticed(name, rows):
    damaged = TEXTS[name].replace(b"22", b"292")
    check_text(name, damaged, [ROWS[0], ("292", *ROWS[1][1:]), ROWS[2]])
    with pytest.raises(AssertionError):
        check_text(name, damaged, rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["f.csv.gz", "f.xlsx"])
def test_a_damaged_archive_is_refused_or_gives_every_row(read, xlsx, name):
    """Both formats have checksums, so damage cannot pass for other rows."""
    content = gzip.compress(CSV, mtime=0) if name == "f.csv.gz" else xlsx(data=[list(COLUMNS), *CELLS])
    for damaged, rows in accepted(read, content, name).items():
        assert rows == ROWS, damaged


@pytest.mark.slow
def test_damaged_parquet_is_refused_or_gives_what_pyarrow_finds(read):
    """Damage to a value makes another valid file, so a second reader has to say what is in it."""
    table = pa.table(list(zip(*CELLS, strict=True)), list(COLUMNS))
    pq.write_table(table, content := io.BytesIO(), store_schema=False)
    compared = 0
    for damaged, rows in accepted(read, content.getvalue(), "f.parquet").items():
        assert len(rows) == len(ROWS), damaged
        try:
            found = pq.read_table(io.BytesIO(damaged), columns=list(COLUMNS)).to_pylist()
        except (pa.ArrowException, OSError, ValueError):
            continue
        compared += 1
        for row, record in zip(rows, found, strict=True):
            for value, (column, cell) in zip(row, record.items(), strict=True):
                assert value_of("" if cell is None else cell, column) in (value, UNKNOWN), damaged
    assert compared
