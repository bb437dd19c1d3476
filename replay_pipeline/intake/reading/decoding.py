"""Decompress a file, choose its format by its name, and decode its text."""

import codecs
import gzip
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TextIO

from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.raw import IN_SETTINGS, ReadError, Scratch

CHUNK = 1 << 20
_OTHER_FORMATS = {
    "Save it as .xlsx or .csv.": ".xls .xlsb .xlsm .ods .numbers",
    "Unpack it first. Of compressed files, only .gz is read.": ".zip .tar .tgz .7z .rar .bz2 .xz .zst",
    "Export it as CSV, JSON, Parquet or xlsx.": ".xml .html .pdf .docx .avro .orc .feather .arrow .db .sqlite .duckdb",
}
_SIGNATURES = {b"PK\3\4": "an xlsx or zip", b"PAR1\x15": "a Parquet", b"\x1f\x8b": "a gzip", b"\xd0\xcf\x11": "an xls"}


def unpack(scratch: Scratch, file: Path, shown: str) -> tuple[Path, str]:
    """The uncompressed file, and the suffix that names its format."""
    name = shown.lower()
    suffix = PurePath(name.removesuffix(".gz")).suffix
    for remedy, suffixes in _OTHER_FORMATS.items():
        if suffix in suffixes.split():
            raise ReadError("", f"{suffix} files are not read.", remedy)
    if name.endswith(".gz"):
        file = _gunzip(file, scratch.file())
    if not file.stat().st_size:
        raise empty_file()
    return file.absolute(), suffix


def empty_file() -> ReadError:
    return ReadError("", "the file is empty.", "Deliver it again. A file with no rows still needs its header.")


def _gunzip(file: Path, target: Path) -> Path:
    try:
        with gzip.open(file) as packed, target.open("wb") as plain:
            while chunk := packed.read(CHUNK):
                plain.write(chunk)
                if plain.tell() > limits.GZIP_BYTES:
                    raise ReadError(
                        "", f"it unpacks to over {limits.GZIP_BYTES:,} bytes.", "Split it into several files."
                    )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ReadError("", f"this is not a whole gzip file: {error}.", "Deliver it again.") from None
    return target


@contextmanager
def open_text(file: Path, encoding: str, newline: str | None = "") -> Iterator[TextIO]:
    """The file's text after any byte-order mark. By default its line ends stay as they are."""
    with file.open("rb") as raw:
        start = raw.read(8)
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            raise ReadError("", f"this is {kind} file, not text.", "Give it the suffix of its format.")
    if start.startswith(codecs.BOM_UTF8) and not encoding.startswith("utf-8"):
        raise ReadError("line 1", f"the file is marked as UTF-8, not {encoding}.", f"Remove encoding {IN_SETTINGS}.")
    try:
        with file.open(encoding=encoding, newline=newline) as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except UnicodeError:
        raise undecodable(_first_undecodable(file, encoding), encoding) from None


def undecodable(line: int, encoding: str) -> ReadError:
    return ReadError(
        f"line {line}",
        f"the bytes here are not {encoding} text.",
        f'Set the file\'s encoding {IN_SETTINGS}: encoding = "cp1252" and "utf-16" are usual on Windows.',
    )


def _first_undecodable(file: Path, encoding: str) -> int:
    try:
        with file.open(encoding=encoding, errors="replace") as text:
            return next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
    except UnicodeError:  # UTF-16 without its byte-order mark
        return 1


def copy_rest(scratch: Scratch, text: TextIO) -> Path:
    """What is still unread, as a UTF-8 file for DuckDB."""
    target = scratch.file()
    with target.open("w", encoding="utf-8", newline="") as copy:
        shutil.copyfileobj(text, copy, CHUNK)
    return target
