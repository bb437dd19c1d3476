"""What a run or an ingest did: rows on standard output, and what needs attention on standard error."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, groupby, product
from typing import Any

from replay_pipeline import duck
from replay_pipeline.api import tables
from replay_pipeline.cli.options import Destination
from replay_pipeline.cli.printing import emit
from replay_pipeline.cli.terminal import FEW_LINES, Format, print_stderr, printable, worth_a_line
from replay_pipeline.exports import Exported, failures
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.intake.results import backdated
from replay_pipeline.models.faults import gist
from replay_pipeline.project.keys import BASE, calendar_of, qualified, unqualified
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.outcomes import Outcome, next_steps, warnings_of
from replay_pipeline.wording import count, format_list, short_digest

_MESSAGES = 8


def emit_ingested(results: list[Ingested]) -> None:
    """`report_ingested` counts those that this leaves out."""
    news = [each for each in results if each.status != "unchanged"]
    if news := worth_a_line(news, lambda each: each.status in ("stored", "reread")):
        emit(tables.of_ingested(news).select(["source", "file", "status", "rows", "added"]), Format.TABLE)


def report_ingested(results: list[Ingested], sources: Iterable[str]) -> int:
    """Returns the exit status."""
    for message in _messages(results):
        print_stderr(message)
    by_source = {source: [each for each in results if each.source == source] for source in sources}
    fine = [name for name, own in by_source.items() if own and not any(each.error for each in own)]
    if len(fine) > FEW_LINES:
        by_source[count(len(fine), "source")] = [each for name in fine for each in by_source.pop(name)]
    for source, own in by_source.items():
        tally = ", ".join(f"{number:,} {status}" for status, number in Counter(each.status for each in own).items())
        added = count(sum(result.added for result in own), "new version")
        print_stderr(f"{source}: {tally}; {added}." if own else f"{source}: no file matches its path.")
    return 2 if any(result.status == "refused" for result in results) else 0


def _messages(results: list[Ingested]) -> Iterator[str]:
    """Each remedy, note and warning once, with the files that it is about."""
    problems, notes = dict[str, list[str]](), dict[str, list[str]]()
    for each in results:
        if each.error and not each.backdated:
            problem, _, remedy = each.error.partition("\n")
            problems.setdefault(remedy, []).append(problem)
        if each.note:
            notes.setdefault(each.note, []).append(each.file)
    for remedy, own in problems.items():
        more = f"... and {len(own) - _MESSAGES:,} more with the same remedy. --format json has them all."
        yield "\n".join(filter(None, [*own[:_MESSAGES], more if own[_MESSAGES:] else None, remedy]))
    if late := [each for each in results if each.backdated]:
        yield backdated(late)
    yield from dict.fromkeys(each.clock for each in results if each.clock)
    yield from (f"{format_list(files)}: {note}" for note, files in notes.items())


def report_outcomes(config: Config, outcomes: list[Outcome], out: Destination, nothing: str) -> int:
    """Returns the exit status. `nothing` is the message to print if there are no outcomes."""
    if not out.is_for_reading:
        out.emit(tables.with_calendar(tables.of_outcomes(outcomes), config))
    elif outcomes:
        emit_ranges((vars(each) | {"note": ", ".join(each.causes)} for each in outcomes), ("match", "published"))
    notable = _notable(outcomes)
    for alike in notable[:_MESSAGES]:
        first = alike[0]
        assets, keys = (list(dict.fromkeys(getattr(each, name) for each in alike)) for name in ("asset", "partition"))
        causes = f" ({', '.join(first.causes)})" if first.causes else ""
        text = "\n".join([first.error] if first.error else first.explanation).replace("\n", "\n  ")
        if places := [
            *dict.fromkeys(str(each.error).partition(": ")[0] for each in alike if each.error != first.error)
        ]:
            text += f"\n  The same holds for {format_list([each.replace(',', '') for each in places])}."
        print_stderr(f"\n{format_list(assets)} {first.status}{causes} for {format_list(keys)}:\n  {text}")
    if len(notable) > _MESSAGES:
        print_stderr(f"\n... and {len(notable) - _MESSAGES:,} more. --format json has them all.")
    for message in (*warnings_of(outcomes), *next_steps(outcomes)):
        print_stderr(f"\n{message}")
    tally = ", ".join(f"{number:,} {status}" for status, number in Counter(each.status for each in outcomes).items())
    print_stderr(f"{chr(10) if notable else ''}{tally}." if outcomes else nothing)
    return 0 if all(outcome.passed for outcome in outcomes) else 1


def _notable(outcomes: list[Outcome]) -> list[list[Outcome]]:
    """Those with something to say, by what that is. One fault in several models is one, if in the same partitions."""
    same, alike = dict[tuple[object, ...], list[Outcome]](), dict[tuple[object, ...], list[Outcome]]()
    for each in (each for each in outcomes if each.error or each.explanation):
        same.setdefault((each.status, each.error, *each.explanation), []).append(each)
    for own in same.values():
        first, keys = own[0], frozenset(each.partition for each in own)
        alike.setdefault((first.status, gist(first.asset, first.error or ""), keys, *first.explanation), []).extend(own)
    return [*alike.values()]


def report_exported(results: list[Exported]) -> int:
    """Returns the exit status."""
    for export, group in groupby(results, lambda each: each.export):
        own = list(group)
        if (written := sum(each.partitions for each in own)) or not any(each.error for each in own):
            print_stderr(f"Export {export}: {count(written, 'partition') + ' written' if written else 'up to date'}.")
    for message in failures(results):
        print_stderr(message)
    return max((each.exit_status for each in results), default=0)


def emit_ranges(rows: Iterable[Mapping[str, Any]], fine: Collection[str] = ()) -> None:
    """One line for each run of an asset's partitions that have the same status and note.

    If those are many, the ones whose status is `fine` are summed up.
    """
    by_asset: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        by_asset.setdefault(qualified(calendar_of(row["partition"]), row["asset"]), []).append(row)
    ranges = [
        _line(asset, [*run])
        for asset, own in by_asset.items()
        for _, run in groupby(own, lambda row: (row["status"], row["version"], row["note"]))
    ]
    if len(ranges) > FEW_LINES:
        ranges = [*_summed_up(by_asset, fine), *(each for each in ranges if each["status"] not in fine)]
    names = ["asset", "from", "to", "partitions", "status", "version"]
    if any(row["note"] for row in ranges):
        names.append("note")
    columns = {name: "BIGINT" if name in ("partitions", "version") else "VARCHAR" for name in names}
    emit(duck.tabulate(ranges, columns), Format.TABLE)


def _line(asset: str, rows: list[Mapping[str, Any]]) -> dict[str, Any]:
    keys, versions = [*dict.fromkeys(row["partition"] for row in rows)], {row["version"] for row in rows}
    span = {"from": unqualified(keys[0]), "to": unqualified(keys[-1]), "partitions": len(keys)}
    return {**rows[0], **span, "asset": asset, "version": versions.pop() if len(versions) == 1 else None}


def _summed_up(by_asset: Mapping[str, list[Mapping[str, Any]]], statuses: Collection[str]) -> Iterator[dict[str, Any]]:
    """One line for the assets that have a status in the very same partitions."""
    alike: dict[tuple[str, ...], dict[str, list[Mapping[str, Any]]]] = {}
    for (asset, rows), status in product(by_asset.items(), statuses):
        if own := [row for row in rows if row["status"] == status]:
            alike.setdefault((status, *(row["partition"] for row in own)), {})[asset] = own
    for (_, key, *_), assets in alike.items():
        label = count(len(assets), "asset") + ("" if calendar_of(key) == BASE else f" of {calendar_of(key)}")
        yield _line(label if len(assets) > 1 else next(iter(assets)), [*chain(*assets.values())])


def print_log(entries: list[dict[str, Any]]) -> None:
    """A paragraph for each version, and a line for each rerun."""
    definition = None
    for entry in entries:
        causes = f" ({', '.join(entry['causes'])})" if entry["causes"] else ""
        stamp = f"{format_time(entry['at'].replace(microsecond=0))} by {entry['author']}"
        if entry["status"] == "retired":
            print(printable(f"  {'retired':<10}  {stamp}: {entry['reason']}"))
            continue
        if entry["status"] in ("erased", "given up", "dropped"):
            reason = f": {entry['reason']}" if entry["reason"] else ""
            print(
                printable(f"  {entry['status']:<10}  {stamp}  version {entry['version']} is {entry['digest']}{reason}")
            )
            continue
        if entry["status"] not in ("published", "restated"):
            reason = f": {entry['reason']}" if entry["status"] == "acknowledged" and entry["reason"] else ""
            kind = "pinned rerun" if entry["pin"] else "rerun"
            print(
                printable(f"  {kind:<10}  {stamp}  {short_digest(entry['digest'])}  {entry['status']}{causes}{reason}")
            )
            continue
        print(f"version {entry['version']}, {entry['status']} {stamp}")
        unchanged, definition = entry["definition"] == definition, entry["definition"]
        facts = entry | {"gaps": "\n".join(entry["allowed_gaps"])}
        facts |= {"definition": "unchanged"} if definition and unchanged else {}
        for name in ("reason", "digest", "rows", "pin", "gaps", "libraries", "definition"):
            if facts[name] not in (None, ""):
                print(printable(f"  {name:<10}  {facts[name]}".rstrip().replace("\n", "\n" + " " * 14)))
