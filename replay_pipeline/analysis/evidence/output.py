"""A folder or a .zip that appears whole or not at all, and never in the place of a user's files."""

import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from replay_pipeline.analysis.evidence.reserved import Reserved
from replay_pipeline.errors import UsageError


def is_archive(output: Path) -> bool:
    return output.suffix.lower() == ".zip"


def files_in(folder: Path) -> dict[str, Path]:
    return {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}


@contextmanager
def drafted(output: Path, reserved: Reserved) -> Iterator[Path]:
    """An empty folder, which becomes the output if nothing is raised."""
    target = _free(output, reserved)
    with tempfile.TemporaryDirectory(prefix=".replay-", dir=target.parent) as scratch:
        (draft := Path(scratch, "evidence")).mkdir()
        yield draft
        if is_archive(output):
            with zipfile.ZipFile(packed := Path(scratch, "evidence.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
                for name, file in files_in(draft).items():
                    archive.write(file, name)
            _free(output, reserved).touch(exist_ok=False)
            os.replace(packed, target)
        else:
            _require_unread(output, (target / name for name in files_in(draft)), reserved)
            draft.rename(_free(output, reserved))  # it cannot take the place of a folder that has files


def _free(output: Path, reserved: Reserved) -> Path:
    target = Path(os.path.realpath(output))
    is_empty = target.is_dir() and not any(target.iterdir()) and target != Path.cwd() and not is_archive(output)
    if os.path.lexists(target) and not is_empty:
        raise UsageError(f"-o {output}: that exists, and evidence replaces nothing.", "Name a new folder or .zip file.")
    if not target.parent.is_dir():
        raise UsageError(f"-o {output}: there is no folder {output.parent}.", "Create it, or name another place.")
    _require_unread(output, [target], reserved)
    return target


def _require_unread(output: Path, files: Iterable[Path], reserved: Reserved) -> None:
    for objection in filter(None, map(reserved.objection, files)):
        raise UsageError(f"-o {output}: {objection}.", "Name a place that the project does not read.")
