"""Cutoffs at which input is missing, and which therefore must not publish as a good day."""

import shlex
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime

from replay_pipeline import duck
from replay_pipeline.project.listing import is_listed
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import MICROSECOND, microseconds, shifted, spell, spell_duration
from replay_pipeline.store.blobs import Blobs
from replay_pipeline.store.history import Delivery, History, Refusal
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.versions import availabilities


def gaps(
    config: Config, blobs: Blobs, name: str, history: History, cutoffs: Sequence[datetime], quoting: bool = True
) -> dict[datetime, str]:
    """Why each cutoff that is in a gap is. Without `quoting` no reason holds a value from a row."""
    found: dict[datetime, str] = {}
    for cutoff, reason in _gaps(config, blobs, name, history, cutoffs, quoting):
        found.setdefault(cutoff, reason)
    return found


def open_refusals(config: Config, name: str, history: History) -> list[Refusal]:
    """The refused deliveries that were not mended, excluded or revoked."""
    dump = config.sources[name].kind == "dump"

    def mends(delivery: Delivery, refusal: Refusal) -> bool:
        new, old = delivery.origin, refusal.origin
        if delivery.position < refusal.position or (new.path != old.path and new.sha256 != old.sha256):
            return False
        # A dump at a later time is the next dump, not this one put right.
        return not (dump and new.time and old.time and new.time > old.time)

    return [
        refusal
        for refusal in history.refusals
        if (not refusal.listed or is_listed(config, name, refusal.origin.path))
        and not any(mends(delivery, refusal) for delivery in history.deliveries)
    ]


def pressing_refusals(config: Config, name: str, history: History, now: datetime) -> list[Refusal]:
    """The open refusals, without those whose gap a later dump has ended and holds up no partition."""
    dumps, pressing = _dump_times(config, name, history), []
    for refusal in open_refusals(config, name, history):
        begin, end = refusal.earliest, _gap_end(refusal, dumps)
        closed = config.calendar.between(None, None, now) if begin and end else []
        if not (begin and end) or any(begin <= each.cutoff < end and each.key not in history.sealed for each in closed):
            pressing.append(refusal)
    return pressing


def revoke_command(name: str, history: History, commit: Delivery | Refusal) -> str:
    """Left alone, `revoke` takes a path's newest delivery or refusal."""
    newest = isinstance(commit, Refusal) and history.by_path[commit.origin.path][-1] is commit
    number = "" if newest else f" --delivery {commit.position}"
    return f"`replay revoke {name} {shlex.quote(commit.origin.path)}{number} --reason ...`"


def _gaps(
    config: Config, blobs: Blobs, name: str, history: History, cutoffs: Sequence[datetime], quoting: bool
) -> Iterator[tuple[datetime, str]]:
    source = config.sources[name]
    dumps = _dump_times(config, name, history)
    for refusal in open_refusals(config, name, history):
        begin, end = refusal.earliest, _gap_end(refusal, dumps)
        within = [at for at in cutoffs if (begin is None or at >= begin) and (end is None or at < end)]
        problem = f" ({problem_of(blobs, refusal).rstrip('.')})" if quoting and within else ""
        commit = refusal.origin.commit
        advice = "Withdraw" if commit else "Mend it and ingest again, or withdraw"
        reason = (
            f"{refusal.origin.path}{f' at commit {commit[:10]}' if commit else ''} was refused{problem}. "
            f"{advice} it with {revoke_command(name, history, refusal)}"
        )
        yield from ((at, reason) for at in within)
    if not history.live:
        where = f"Check that {source.path} matches its files, and run" if source.path else "Run"
        yield from ((cutoff, f"it has no delivery. {where} `replay ingest`") for cutoff in cutoffs)
        return
    if source.available.rule == "receipt":
        first = shifted(min(delivery.origin.time or delivery.at for delivery in history.live), source.delay)
        reason = f"its first delivery became available at {spell(first)}, after the cutoff"
        yield from ((cutoff, reason) for cutoff in cutoffs if cutoff < first)
    if source.max_silence is not None and cutoffs:
        reason = f"nothing became available in the {spell_duration(source.max_silence)} before the cutoff (max_silence)"
        times = list(map(microseconds, dumps)) if dumps else _last_availabilities(blobs, history, cutoffs)
        for cutoff in cutoffs:
            seen = bisect_right(times, microseconds(cutoff))
            if not seen or times[seen - 1] <= microseconds(cutoff) - source.max_silence // MICROSECOND:
                yield cutoff, reason


def _dump_times(config: Config, name: str, history: History) -> list[datetime]:
    source = config.sources[name]
    return sorted(shifted(time, source.delay) for time in history.dumps) if source.kind == "dump" else []


def _gap_end(refusal: Refusal, dumps: list[datetime]) -> datetime | None:
    return next((time for time in dumps if refusal.earliest and time > refusal.earliest), None)


def _last_availabilities(blobs: Blobs, history: History, cutoffs: Sequence[datetime]) -> list[int]:
    """For each cutoff that has one, the latest time up to it at which a row of a log became available."""
    with duck.connect() as db:
        found = duck.rows(
            db,
            f"""
            SELECT DISTINCT time FROM unnest({list(map(microseconds, cutoffs))}) AS wanted(cutoff)
            ASOF JOIN (SELECT DISTINCT epoch_us(_available_at) AS time FROM ({availabilities(blobs, history)}))
                ON cutoff >= time
            ORDER BY time
            """,
        )
    return [time for (time,) in found]
