"""Write the example project. A folder with a user's own files is refused."""

import shutil
from itertools import groupby
from pathlib import Path

from replay_pipeline.demo import orders
from replay_pipeline.errors import UsageError
from replay_pipeline.project.loading import load

MARKER = ".replay-demo"
_EXAMPLE = Path(__file__).with_name("example")


def write_example(folder: Path) -> None:
    """Write the project with a file of orders for each day. A folder that this wrote earlier is emptied first."""
    try:
        _empty(folder)
        (folder / MARKER).write_text("`replay demo` wrote this folder, and empties it when it is run again.\n")
        for file in (file for pattern in ("*.toml", "*.py", "models/*.sql") for file in _EXAMPLE.glob(pattern)):
            copy = folder / file.relative_to(_EXAMPLE)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
        calendar = load(folder).calendar
        days = [partition.date for partition in calendar.following(calendar.first)]
        arrivals = sorted(orders.generate(days), key=lambda order: order.available_at)
        for day, arrived in groupby(arrivals, lambda order: order.available_at.date()):
            if day in days:
                orders.write(folder / "data" / f"{day}.csv", arrived)
    except OSError as error:
        raise UsageError(f"The example cannot be written to {folder}: {error}.", "Name another folder.") from None


def _empty(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    entries = [entry for entry in folder.iterdir() if entry.name != MARKER]
    if entries and not (folder / MARKER).is_file():
        raise UsageError(f"{folder} holds files that the demo did not write.", "Name a new or an empty folder.")
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
