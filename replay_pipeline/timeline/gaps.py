"""Cutoffs at which input is missing, and which therefore must not publish as a good day."""

import shlex
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from replay_pipeline import clock, duck
from replay_pipeline.project.listing import is_listed, may_hold_files
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import ALWAYS, MICROSECOND, format_duration, format_time, microseconds, shifted
from replay_pipeline.store.blobs import Blobs
from replay_pipeline.store.history import Commit, Delivery, History, Poll, Refusal, is_ahead
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.versions import availabilities
from replay_pipeline.wording import count

_COMMANDS_SHOWN = 5
_PAUSE = timedelta(hours=6)  # polls may stop this long, however short their period


def gaps(
    config: Config, blobs: Blobs, name: str, history: History, cutoffs: Sequence[datetime], quoting: bool = True
) -> dict[datetime, str]:
    """Why each cutoff that is in a gap is. Without `quoting` no reason holds a value from a row."""
    found: dict[datetime, str] = {}
    for cutoff, reason in _gaps(config, blobs, name, history, cutoffs, quoting):
        found.setdefault(cutoff, reason)
    return found


def open_refusals(config: Config, name: str, history: History) -> list[Refusal]:
    """The refused deliveries that were not corrected, excluded or revoked."""

    def is_wanted(refusal: Refusal) -> bool:
        if refusal.folder:
            return config.sources[name].available.rule == "delta" or may_hold_files(config, name, refusal.origin.path)
        if refusal.lost in history.revoked or (first and refusal.origin.time and refusal.origin.time < first):
            return False
        return not refusal.listed or is_listed(config, name, refusal.origin.path)

    first = _first_wanted(config, name, history)
    return [each for each in history.refusals if is_wanted(each) and not is_mended(config, name, history, each)]


def _first_wanted(config: Config, name: str, history: History) -> datetime | None:
    """The time of the newest dump before the source's `since`, whether it was stored or refused."""
    if not (since := config.settings.since(name)):
        return None
    times = [*history.dumps, *filter(None, (each.origin.time for each in history.refusals if not each.lost))]
    return max((time for time in times if time < since), default=None)


def _first_known(config: Config, name: str, history: History) -> datetime | None:
    """Where `since` may have left dumps out, the time from which on none is missing."""
    since, cuts = config.settings.since(name), [each.cut_before for each in history.live]
    if not (first := _first_wanted(config, name, history)) and since:
        cuts += [time for each in history.deliveries for time in each.dump_times if time < since]  # all revoked
    later = [min((time for time in history.dumps if time >= cut), default=cut) for cut in filter(None, set(cuts))]
    return max(filter(None, [first, *later]), default=None)


def is_mended(config: Config, name: str, history: History, refusal: Refusal) -> bool:
    return any(_replaces(config, name, delivery, refusal) for delivery in history.deliveries)


def pressing_refusals(config: Config, name: str, history: History, now: datetime) -> list[Refusal]:
    """The open refusals, without those whose gap a later dump has ended and holds up no partition."""
    pressing = []
    for refusal, begin, end in _refused_spans(config, name, history, now):
        closed = (each for calendar in config.calendars.values() for each in calendar.between(None, None, now))
        if not (begin and end) or any(begin <= each.cutoff < end and each.key not in history.sealed for each in closed):
            pressing.append(refusal)
    return pressing


def clock_jump(name: str, history: History, now: datetime) -> tuple[str, str] | None:
    """The problem and its remedy, where deliveries that count were received after `now`."""
    if not (ahead := history.ahead(now)):
        return None
    first, others = ahead[0], f", with {count(len(ahead) - 1, 'other')} after it" if ahead[1:] else ""
    commands = [revoke_command(name, history, each) for each in ahead[:_COMMANDS_SHOWN]]
    commands += [f"the later ones in `replay deliveries {name}`"] if ahead[_COMMANDS_SHOWN:] else []
    return (
        f"the clock has jumped: it says {format_time(now.replace(microsecond=0))}, but "
        f"{first.origin.path} was received at "
        f"{format_time(first.at.replace(microsecond=0))}{others}",
        "If this machine's clock is wrong, set it. If it is right, withdraw what the wrong clock dated, with "
        f"{' and '.join(commands)}, and ingest again",
    )


def revoke_command(name: str, history: History, commit: Delivery | Refusal) -> str:
    """Left alone, `revoke` takes a path's newest delivery or refusal."""
    newest = isinstance(commit, Refusal) and history.by_path[commit.origin.path][-1] is commit
    number = "" if newest else f" --delivery {commit.position}"
    return f"`replay revoke {name} {shlex.quote(commit.origin.path)}{number} --reason ...`"


def _gaps(
    config: Config, blobs: Blobs, name: str, history: History, cutoffs: Sequence[datetime], quoting: bool
) -> Iterator[tuple[datetime, str]]:
    source = config.sources[name]
    now = clock.now()
    misdated = next(filter(_is_dated_by_clock, history.ahead(now)), None)
    if misdated and (jump := clock_jump(name, history, now)):
        since = _last_sound_time(history, misdated, now)
        yield from ((cutoff, ". ".join(jump)) for cutoff in cutoffs if since is None or cutoff >= since)
    for refusal, begin, end in _refused_spans(config, name, history, now):
        within = [at for at in cutoffs if (begin is None or at >= begin) and (end is None or at < end)]
        problem = f" ({problem_of(blobs, refusal).rstrip('.')})" if quoting and within else ""
        advice = "Withdraw" if refusal.origin.commit else "Correct it and ingest again, or withdraw"
        withdrawn = next((each for each in history.live if each.position == refusal.lost), refusal)
        reason = (
            f"{refusal.origin.shown} was refused{problem}. {advice} it with {revoke_command(name, history, withdrawn)}"
        )
        yield from ((at, reason) for at in within)
    if first_dump := _first_known(config, name, history):
        reason = f"since leaves out the dumps before {format_time(first_dump)}. Move start later, or since earlier"
        yield from ((cutoff, reason) for cutoff in cutoffs if cutoff < shifted(first_dump, source.delay))
    if not history.live:
        where = f"Check that {source.path} matches its files, and run" if source.path else "Run"
        yield from ((cutoff, f"it has no delivery. {where} `replay ingest`") for cutoff in cutoffs)
        return
    if source.available.rule == "receipt":
        first = shifted(min(delivery.origin.time or delivery.at for delivery in history.live), source.delay)
        reason = f"its first delivery became available at {format_time(first)}, after the cutoff"
        yield from ((cutoff, reason) for cutoff in cutoffs if cutoff < first)
        if source.max_silence is None:
            yield from _unpolled(config, name, history, cutoffs)
    if source.max_silence is not None and cutoffs:
        reason = (
            f"nothing became available in the {format_duration(source.max_silence)} before the cutoff (max_silence)"
        )
        is_dump = source.kind == "dump"
        times = _signs_of_life(config, name, history) if is_dump else _last_availabilities(blobs, history, cutoffs)
        for cutoff in cutoffs:
            seen = bisect_right(times, microseconds(cutoff))
            if not seen or times[seen - 1] <= microseconds(cutoff) - source.max_silence // MICROSECOND:
                yield cutoff, reason


def _unpolled(
    config: Config, name: str, history: History, cutoffs: Sequence[datetime]
) -> Iterator[tuple[datetime, str]]:
    """The cutoffs long after the last read. Before the first poll on record, nobody knows when there were reads."""
    every, delay = config.settings.project.poll, config.sources[name].delay
    polls = [each.time or each.at for each in history.commits if isinstance(each, Poll)]
    polls += [each.origin.time or each.at for each in history.deliveries if each.polled]
    if every is None or not polls:
        return
    reads, first = sorted({*polls, *(each.origin.time or each.at for each in history.live)}), min(polls)
    for cutoff in cutoffs:
        known_by = shifted(cutoff, -delay)
        if known_by >= first and known_by - (last := reads[bisect_right(reads, known_by) - 1]) > max(2 * every, _PAUSE):
            yield (
                cutoff,
                f"it was last read at {format_time(last.replace(microsecond=0))}, though poll is "
                f'"{format_duration(every)}"',
            )


def _dump_times(config: Config, name: str, history: History) -> list[datetime]:
    source = config.sources[name]
    return sorted(shifted(time, source.delay) for time in history.dumps) if source.kind == "dump" else []


def _signs_of_life(config: Config, name: str, history: History) -> list[int]:
    """When each dump became available. One that only maintains a Delta table stands for the change before it."""
    times = {each.origin.unchanged_since or time for each in history.live for time in each.dump_times}
    return sorted(microseconds(shifted(time, config.sources[name].delay)) for time in times)


def _replaces(config: Config, name: str, later: Delivery | Refusal, refusal: Refusal) -> bool:
    """Whether a commit is another attempt at a refused delivery, and not some other delivery."""
    new, old = later.origin, refusal.origin
    if later.position <= refusal.position or refusal.lost:
        return False
    if new.path != old.path and new.sha256 != old.sha256:
        return isinstance(later, Delivery) and old.commit is not None and new.commit == old.commit
    if old.commit:  # every commit has the same path, and only the last of one second counts
        return new.commit == old.commit or new.time == old.time
    # A dump at a later time is the next dump, not this one put right.
    source = config.sources[name]
    if source.kind == "dump" and not old.time and refusal.earliest and isinstance(later, Delivery):
        return (
            bool(later.cut_before) or shifted(min(later.dump_times, default=ALWAYS), source.delay) <= refusal.earliest
        )
    return not (source.kind == "dump" and new.time and old.time and new.time > old.time)


def _refused_spans(
    config: Config, name: str, history: History, now: datetime
) -> Iterator[tuple[Refusal, datetime | None, datetime | None]]:
    """Each refusal that leaves a gap, with its beginning and its end where it has them."""
    by_receipt = config.sources[name].available.rule == "receipt"
    is_stacked = bool(config.sources[name].available_column)
    dumps, attempts = _dump_times(config, name, history), dict[tuple[str, str | None], list[Refusal]]()
    for refusal in (refusals := open_refusals(config, name, history)):
        attempts.setdefault((refusal.origin.path, refusal.origin.commit), []).append(refusal)
    for refusal in refusals:
        begin = refusal.earliest
        if not by_receipt:
            # A later attempt knows better what the file holds. By receipt, though, it is missing since the first.
            again = attempts[refusal.origin.path, refusal.origin.commit]
            if any(_replaces(config, name, later, refusal) for later in again):
                continue
        elif is_ahead(refusal, now) and not refusal.origin.time_given:
            begin = _last_sound_time(history, refusal, now)
        # A folder may hold dumps of any time, and so may a file that stacks them.
        last = None if refusal.folder or (is_stacked and not refusal.origin.time) else begin
        ends = [time for time in dumps if last and time > last]
        if is_stacked and begin and not last:  # until the first dump of the file that took its place
            since = (each for each in history.by_path[refusal.origin.path] if each.position > refusal.position)
            ends = [
                shifted(time, config.sources[name].delay)
                for each in since
                if isinstance(each, Delivery)
                for time in each.dump_times
            ]
        yield refusal, begin, min(ends, default=None)


def _is_dated_by_clock(delivery: Delivery) -> bool:
    return delivery.deferred or (delivery.meaning.available["rule"] == "receipt" and not delivery.origin.time_given)


def _last_sound_time(history: History, commit: Commit, now: datetime) -> datetime | None:
    """A commit from the future was really made at some time after this one."""
    return next((each.at for each in reversed(history.commits[: commit.position]) if not is_ahead(each, now)), None)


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
