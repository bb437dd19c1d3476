"""What a run or an ingest did: rows on standard output, and what needs attention on standard error."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from replay_pipeline import duck
from replay_pipeline.api import tables
from replay_pipeline.cli.options import Destination
from replay_pipeline.cli.printing import emit
from replay_pipeline.cli.terminal import Format, print_stderr, printable
from replay_pipeline.exports import Exported, failures
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.project.keys import calendar_of, qualified, unqualified
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.outcomes import Outcome, next_steps, warnings_of
from replay_pipeline.wording import count, format_list, short_digest

_MESSAGES = 8


def report_ingested(results: list[Ingested], sources: Iterable[str]) -> int:
    """Returns the exit status."""
    remedies = Counter[str]()
    for result in results:
        if result.error:
            remedies[remedy := result.error.partition("\n")[2]] += 1
            if remedies[remedy] > _MESSAGES and not result.clock:
                continue
        for message in filter(None, (result.warning, result.note and f"{result.file}: {result.note}")):
            print_stderr(message)
    if more := sum(number - _MESSAGES for number in remedies.values() if number > _MESSAGES):
        print_stderr(f"... and {more:,} more with the same remedy. --format json has them all.")
    for source in sources:
        own = [result for result in results if result.source == source]
        tally = ", ".join(f"{number:,} {status}" for status, number in Counter(each.status for each in own).items())
        added = count(sum(result.added for result in own), "new version")
        print_stderr(f"{source}: {tally}; {added}." if own else f"{source}: no file matches its path.")
    return 2 if any(result.status == "refused" for result in results) else 0


def report_outcomes(config: Config, outcomes: list[Outcome], out: Destination, nothing: str) -> int:
    """Returns the exit status. `nothing` is the message to print if there are no outcomes."""
    if not out.is_for_reading:
        out.emit(tables.with_calendar(tables.of_outcomes(outcomes), config))
    elif outcomes:
        emit_ranges(vars(outcome) | {"note": ", ".join(outcome.causes)} for outcome in outcomes)
    notable: dict[tuple[object, ...], list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.error or outcome.explanation:
            notable.setdefault((outcome.status, outcome.error, *outcome.explanation), []).append(outcome)
    for alike in list(notable.values())[:_MESSAGES]:
        first = alike[0]
        assets, keys = (list(dict.fromkeys(getattr(each, name) for each in alike)) for name in ("asset", "partition"))
        causes = f" ({', '.join(first.causes)})" if first.causes else ""
        text = "\n".join([first.error] if first.error else first.explanation).replace("\n", "\n  ")
        print_stderr(f"\n{format_list(assets)} {first.status}{causes} for {format_list(keys)}:\n  {text}")
    if len(notable) > _MESSAGES:
        print_stderr(f"\n... and {len(notable) - _MESSAGES:,} more. --format json has them all.")
    for message in (*warnings_of(outcomes), *next_steps(outcomes)):
        print_stderr(f"\n{message}")
    tally = ", ".join(f"{number:,} {status}" for status, number in Counter(each.status for each in outcomes).items())
    print_stderr(f"{chr(10) if notable else ''}{tally}." if outcomes else nothing)
    return 0 if all(outcome.passed for outcome in outcomes) else 1


def report_exported(results: list[Exported]) -> int:
    """Returns the exit status."""
    for export, group in groupby(results, lambda each: each.export):
        own = list(group)
        if (written := sum(each.partitions for each in own)) or not any(each.error for each in own):
            print_stderr(f"Export {export}: {count(written, 'partition') + ' written' if written else 'up to date'}.")
    for message in failures(results):
        print_stderr(message)
    return max((each.exit_status for each in results), default=0)


def emit_ranges(rows: Iterable[Mapping[str, Any]]) -> None:
    """One line for each run of an asset's partitions that have the same status and note."""
    by_asset: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        asset = qualified(calendar_of(row["partition"]), row["asset"])
        by_asset.setdefault(asset, []).append({**row, "asset": asset, "partition": unqualified(row["partition"])})
    ranges = []
    for own in by_asset.values():
        for _, group in groupby(own, lambda row: (row["status"], row["version"], row["note"])):
            run = list(group)
            ranges.append({**run[0], "from": run[0]["partition"], "to": run[-1]["partition"], "partitions": len(run)})
    names = ["asset", "from", "to", "partitions", "status", "version"]
    if any(row["note"] for row in ranges):
        names.append("note")
    columns = {name: "BIGINT" if name in ("partitions", "version") else "VARCHAR" for name in names}
    emit(duck.tabulate(ranges, columns), Format.TABLE)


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
