"""A sample that has a history of its own, in git or as a Delta table. Some of its versions are written out as files."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from replay_pipeline.errors import InputError
from replay_pipeline.intake.commits.delta import commit_times, read_version
from replay_pipeline.intake.commits.repository import Repository
from replay_pipeline.intake.scaffold.sample_files import SampleFiles, path_in_project
from replay_pipeline.project.times import MICROSECOND, format_time

_MOST_VERSIONS = 9


def delta_versions(table: Path, root: Path, scratch: Path) -> SampleFiles:
    import pyarrow.parquet as pq

    def is_whole(version: int) -> bool:
        with suppress(InputError):
            return read_version(str(table), version, "") is not None
        return False

    times = commit_times(str(table), str(table))[1]
    whole = list(times)[bisect_left(list(times)[:-1], True, key=is_whole) :]
    files = [scratch / f"{version}.parquet" for version in _spread(whole)]
    for version, file in zip(_spread(whole), files, strict=True):
        pq.write_table(read_version(str(table), version, str(table)), file)
    found = SampleFiles(
        path_in_project(table, root), files, files[-1], "delta", tuple(times[each] for each in _spread(whole))
    )
    return starting_at(found, 0, f"Versions before {whole[0]} were vacuumed") if whole[0] else found


def git_versions(alone: SampleFiles, scratch: Path) -> SampleFiles:
    """`alone` itself, unless git has several versions of the file."""
    sample = alone.sample
    with suppress(InputError):
        repository, prefix = Repository.around(sample.parent, sample.name)
        line = repository.line(())
        changes = repository.changes(line, f":(literal){prefix}{sample.name}")
        blobs = [(each.seconds, blob) for each in line if each.hash in changes and (blob := changes[each.hash][0].blob)]
        if len(blobs) > 1:
            chosen = [blobs[each] for each in _spread(list(range(len(blobs))))]
            files = [scratch / str(number) for number in range(len(chosen))]
            for (_, blob), file in zip(chosen, files, strict=True):
                repository.write(blob, file, sample.name)
            times = tuple(datetime.fromtimestamp(seconds, UTC) for seconds, _ in chosen)
            shown = dict.fromkeys(files, sample.as_posix())
            return replace(alone, files=files, sample=files[-1], available="git", times=times, shown=shown)
    return alone


def starting_at(files: SampleFiles, position: int, reason: str) -> SampleFiles:
    since = {"since": format_time(files.times[position] + MICROSECOND)}
    return replace(
        files, times=files.times[position:], settings=since, warnings=(f"{reason}, so since leaves them out.",)
    )


def _spread(items: list[int]) -> list[int]:
    """The first, the last two, and some between."""
    steps = {round(step * (len(items) - 1) / (_MOST_VERSIONS - 2)) for step in range(_MOST_VERSIONS - 1)}
    return [items[step] for step in sorted(steps | {max(len(items) - 2, 0)})]
