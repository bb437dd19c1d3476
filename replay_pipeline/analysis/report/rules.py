"""A source's time rules in plain words. Where it is read from is no part of them, and is never shown."""

from collections.abc import Iterator

from replay_pipeline.project.sources import RECEIVED_AT, Source
from replay_pipeline.project.times import format_duration

_BACKDATED = {
    "accept": "A delivery that changes a published past is stored, and the partitions that it touches are flagged.",
    "reject": "A delivery that would change a published past is refused.",
    "defer": "A delivery that would change a published past counts only from its receipt.",
}


def rules(source: Source, zone: str) -> Iterator[tuple[str, str]]:
    """Each topic with its rule. Backticks enclose the names of columns."""
    yield "Rows", _rows(source)
    yield "Known from", _availability(source, zone)
    yield "Event time", _event_time(source)
    if source.key:
        yield "Corrections", _corrections(source)
    yield "Backdating", _BACKDATED[source.on_backdated]
    if source.max_silence is not None:
        yield (
            "Silence",
            f"A cutoff after {format_duration(source.max_silence)} of silence is a gap, and is not published.",
        )


def _rows(source: Source) -> str:
    if not source.key:
        return "Each record is a row of its own, and may not change."
    identity = f"A row is identified by {' and '.join(f'`{column}`' for column in source.identity)}."
    if source.kind == "dump":
        return f"{identity} Each delivery is the whole table, so a row that it lacks is retracted."
    return f"{identity} Each delivery adds versions, and a row that it lacks stays."


def _availability(source: Source, zone: str) -> str:
    if source.available.rule == "always":
        return "The table has no time, so its newest content counts at every cutoff."
    origin = {
        "column": f"the time in `{source.available.column}`",
        "filename": "the time in its file's name",
        "manifest": "the time that the manifest gives for its file",
        "git": "the time of its git commit",
        "delta": "the time of its commit to the Delta table",
        "receipt": "the time that it was received",
    }[source.available.rule]
    rule = f"A version counts from {f'{format_duration(source.delay)} after ' if source.delay else ''}{origin}."
    if source.available.rule in ("git", "delta", "receipt"):
        return rule
    return f"{rule} A bare date means the end of that day, and a time without an offset is in {zone}."


def _event_time(source: Source) -> str:
    if source.event_time is None:
        rule = "None is declared."
    elif source.event_time == RECEIVED_AT:
        rule = "The time of receipt stands in for it."
    else:
        rule = f"`{source.event_time}` says when it happened."
    return f"{rule} In joins, a row stops applying at `{source.valid_to}`." if source.valid_to else rule


def _corrections(source: Source) -> str:
    if source.kind == "dump":
        rule = "The newest dump at the cutoff wins."
    elif source.revision and source.precedence == "revision":
        rule = f"Of the versions known at a cutoff, the highest `{source.revision}` wins."
    else:
        ties = f", and then the highest `{source.revision}`" if source.revision else ""
        rule = f"Of the versions known at a cutoff, the latest wins{ties}."
    if source.retracted:
        rule += f" One with `{source.retracted}` true retracts the row."
    if source.keys:
        rule += " A row that has left the table is retracted from when that was seen."
    if source.on_conflict == "last":
        rule += " Where deliveries disagree about one version, the later wins."
    return rule
