"""Copies of many log entries in one file. `Log.opened` trusts none that the log itself does not vouch for.

A checkpoint has, for each of its logs, a line with the folder and then a line for each entry.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

from replay_pipeline.errors import StoreError
from replay_pipeline.store.files import Files
from replay_pipeline.store.log import NOT_COPIED, Log, entry_name

CHECKPOINTS, SUFFIX = "checkpoints", ".jsonl"
LEDGERS = "ledger"
# Fewer entries of one log, or fewer ledgers, are read as quickly one by one.
FEWEST = 100

Copies = dict[str, list[bytes]]


def name_of(subject: str) -> str:
    """`subject` is the folder of a log, or else that of all ledgers."""
    return f"{CHECKPOINTS}/{subject}{SUFFIX}"


def content_of(files: Files, logs: Sequence[Log[Any]]) -> bytes:
    """The checkpoint of logs that are still unread. Raises DamageError unless they are whole."""
    return b"".join(files.each(lambda log: b"".join([f"{log.folder}\n".encode(), *log.copies()]), logs))


def read(files: Files, subject: str) -> Copies:
    """The copies by their log's folder. A checkpoint that cannot be read has none."""
    with suppress(StoreError):
        return _parsed(files.read(name_of(subject)) or b"")
    return {}


def copies_for(files: Files, log: Log[Any]) -> list[bytes]:
    return read(files, log.folder).get(log.folder, []) if log.listed >= FEWEST else []


def stored(files: Files) -> list[str]:
    return sorted(name for name in files.walk(CHECKPOINTS) if name.endswith(SUFFIX))


def faults(files: Files, damaged: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each checkpoint that is no copy of its logs' first entries, with the problem. It skips `damaged` entries."""
    for name in stored(files):
        if (content := files.read(name)) is None:
            continue
        found = _parsed(content)
        copies = {entry_name(log, n): each for log, own in found.items() for n, each in enumerate(own, 1)}
        compared = [entry for entry, copy in copies.items() if copy != NOT_COPIED and entry not in damaged]
        is_own = all(own and name == name_of(_subject(log)) for log, own in found.items())
        if not (found and is_own and files.each(files.read, compared) == [copies[entry] for entry in compared]):
            yield name, f"The checkpoint {name} differs from its log, and is ignored. `replay compact` rebuilds it."


def _subject(folder: str) -> str:
    return LEDGERS if re.fullmatch(rf"{LEDGERS}/[\w%.-]+", folder) else folder


def _parsed(content: bytes) -> Copies:
    found: Copies = {}
    own: list[bytes] | None = None
    for line in BytesIO(content):
        if own is not None and (line.startswith(b"{") or line == NOT_COPIED):
            own.append(line)
        else:
            own = found[line[:-1].decode(errors="replace")] = []
    return found
