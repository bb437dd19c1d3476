"""The text of a new project's files."""

import json
import re
import textwrap
from datetime import date

from replay_pipeline import duck
from replay_pipeline.intake.reading.queries import as_setting
from replay_pipeline.intake.scaffold.draft import SourceDraft

_STARTER_SETTINGS = """\
[project]
name = "%s"
start = "2026-01-01"  # the first partition: all that was known by the end of that day
end = "2026-01-05"    # the last one. Remove it to go on to the present
# timezone = "UTC"

[sources.orders]
path = "data/*.csv"
kind = "log"                            # each row is a version. With "dump", each file is the whole table
key = ["order_id"]                      # what identifies a row
revision = "revision"                   # the highest that is known at a cutoff wins
available = { column = "received_at" }  # when a row became usable, which is later than when it happened
event_time = "ordered_on"

[sources.orders.columns]  # text, integer, float, decimal(p,s), boolean, date, timestamp
order_id = "text"
revision = "integer"
ordered_on = "date"
received_at = "timestamp"
amount = "decimal(10,2)"
"""
_STARTER_ROWS = """\
order_id,revision,ordered_on,received_at,amount
A-1,1,2026-01-01,2026-01-01T09:00:00Z,120.00
A-2,1,2026-01-02,2026-01-02T14:30:00Z,80.00
A-3,1,2026-01-01,2026-01-03T08:15:00Z,45.50
A-1,2,2026-01-01,2026-01-04T11:00:00Z,100.00
"""
_STARTER_MODEL = """\
-- `orders` is the snapshot at each partition's cutoff, so January 1 sees neither the late A-3 nor A-1's correction.
SELECT ordered_on, count(*) AS orders, sum(amount) AS revenue
FROM orders
GROUP BY ordered_on
"""


def starter_files(project: str) -> dict[str, str]:
    return {
        "data/orders.csv": _STARTER_ROWS,
        "models/revenue.sql": _STARTER_MODEL,
        "replay.toml": _STARTER_SETTINGS % project,
    }


def drafted_files(project: str, draft: SourceDraft) -> dict[str, str]:
    return {f"models/{draft.name}_summary.sql": _model(draft), "replay.toml": _settings(project, draft)}


def _model(draft: SourceDraft) -> str:
    event_time = draft.settings["event_time"]
    newest = f", max({duck.name(event_time)}) AS newest" if event_time else ""
    return (
        f"-- `{draft.name}` is the snapshot at each partition's cutoff. Use $as_of where you would use now().\n"
        f"SELECT count(*) AS row_count{newest}\nFROM {draft.name}\n"
    )


def _settings(project: str, draft: SourceDraft) -> str:
    return joined([*project_lines(project, draft.start, draft.end), *source_lines(draft)])


def project_lines(project: str, start: date, end: date | None) -> list[str]:
    lines = ["[project]", f'name = "{project}"', f'start = "{start}"']
    if end:
        lines.append(f'end = "{end}"  # where the data ends now. Remove it to go on to the present')
    return [*lines, '# cadence = "daily"', '# timezone = "UTC"']


def source_lines(draft: SourceDraft) -> list[str]:
    lines = ["", f"[sources.{draft.name}]"]
    for setting, value in draft.settings.items():
        line = [] if value is None or setting == "columns" else [f"{setting} = {as_toml(value)}"]
        line = [as_setting(value)] if value and setting == "query" else line
        lines += ["", *comment(draft.questions[setting]), *line, ""] if setting in draft.questions else line
    for doubt in draft.warnings:
        lines += ["", *comment(doubt)]
    lines += ["", f"[sources.{draft.name}.columns]  # text, integer, float, decimal(p,s), boolean, date, timestamp"]
    return lines + [f"{_key(column)} = {as_toml(declared)}" for column, declared in draft.settings["columns"].items()]


def joined(lines: list[str]) -> str:
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)) + "\n"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else as_toml(name)


def comment(text: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(printable, 116, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def as_toml(value: object) -> str:
    r"""Keys are always plain names. A header matches with or without spaces, so one can keep ${X} from expanding.

    >>> print(as_toml({"cost": ['${cost} "net"\n']}))
    { cost = ["$ {cost} \"net\"\n"] }
    """
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {as_toml(each)}' for key, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f").replace("${", "$ {")
