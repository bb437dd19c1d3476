"""A table is for reading, so it cuts what is long. The other formats never do."""

import json
import os
import termios
from contextlib import redirect_stdout
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rich.cells import cell_len

from replay_pipeline.cli.printing import emit
from replay_pipeline.cli.terminal import Format

LONG = "é" * 200_000


@pytest.mark.parametrize(("columns", "most"), [(["text", "id"], 210), (["id", "text"], 1010)])
@pytest.mark.parametrize("cell", [LONG, [LONG], {"field": LONG}], ids=["text", "list", "struct"])
def test_one_long_cell_is_cut_and_does_not_pad_every_row(capsys, columns, most, cell):
    emit(pa.table({"id": range(2000), "text": [cell, *[None] * 1999]}).select(columns), Format.TABLE)
    printed = capsys.readouterr()
    lines = printed.out.splitlines()
    assert len(lines) == 2002
    assert max(map(len, lines)) <= most
    assert len(printed.out) < 500_000
    assert "éé... (200,0" in lines[2]
    assert lines[-1].split() == ["1999"]
    assert "--format csv or --format json prints them in full" in printed.err


def test_a_long_header_is_cut(capsys):
    emit(pa.table({"h" * 5000: [1], "b": [2]}), Format.TABLE)
    head, _, row = capsys.readouterr().out.splitlines()
    assert head.endswith("hh... (5,000 characters)  b")
    assert len(head) == len(row) == 203


def test_digests_paths_and_messages_stay_whole(capsys):
    row = {"digest": "a" * 71, "file": "folder/" * 28 + ".csv", "problem": "A cause and its remedy. " * 30 + "End."}
    emit(pa.Table.from_pylist([row]), Format.TABLE)
    printed = capsys.readouterr()
    assert (printed.out.splitlines()[2], printed.err) == ("  ".join(row.values()), "")


def test_no_other_format_cuts(capsys, tmp_path):
    table = pa.table({"h" * 5000: [LONG], "id": [1]})
    emit(table, Format.CSV)
    assert capsys.readouterr() == (f"{'h' * 5000},id\n{LONG},1\n", "")
    emit(table, Format.JSON)
    assert json.loads(capsys.readouterr().out) == table.to_pylist()
    emit(table, Format.TABLE, tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet").to_pylist() == table.to_pylist()


WIDE = {
    "id": ["k" * 18, "a b"],
    "名前": ["東京" * 9, None],
    "amount": [Decimal("-12345678901234.50"), Decimal(7)],
    "note": ["a cause and its remedy, " * 6, "[red]text[/red]"],
    "file": ["folder/" * 9, "x"],
}


@pytest.mark.parametrize("width", [20, 30, 60, 80, 140, 150, 270, 300])
def test_a_table_fits_any_width_and_loses_nothing(capsys, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    emit(pa.table(WIDE), Format.TABLE)
    out, err = capsys.readouterr()
    assert max(map(cell_len, out.splitlines())) <= width
    assert "-12345678901234.50" in out.split() or width < 30
    assert (out.count("remedy,"), err) == (6, "")
    for text in ("k" * 18, "東京" * 9, "folder/" * 9, "[red]text[/red]", *WIDE):
        assert text in "".join(out.split())


def test_a_terminal_gives_the_width_and_a_pipe_gets_a_line_for_each_row(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    emit(pa.table(WIDE), Format.TABLE)
    assert len(capsys.readouterr().out.splitlines()) == 4
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 50))
    with open(terminal, "w", encoding="utf-8") as stream, redirect_stdout(stream):
        emit(pa.table(WIDE), Format.TABLE)
        assert 40 < max(map(cell_len, os.read(screen, 10_000).decode().splitlines())) <= 50
    os.close(screen)
