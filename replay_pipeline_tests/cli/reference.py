"""Write docs/commands.md from the commands themselves: `make reference`."""

import inspect
import re

import typer

from replay_pipeline.cli import app
from replay_pipeline_tests.support import REPOSITORY

PAGE = REPOSITORY / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

`make reference` writes this page from the commands' own help.

`replay [-C DIR] COMMAND`. Results go to standard output; progress and messages go to standard error. Files that you
name, and `-o`, are relative to the working folder. A range is `--from`, `--to` and `--select`; left out, it is every
closed partition of every asset. One command takes up to 100,000 partitions. With `-v`, any command logs what it is
doing and how long each model took.

`--select` takes a name, a pattern such as `stg_*`, `+x` for x and all that it reads, and `x+` for x and all that reads
it. In place of a key, `latest` is the newest published one: of the asset that the command names, or else of any.

| Exit status | Meaning |
|---|---|
| 0 | Fine |
| 1 | A finding, or a partition that was not built: a mismatch, damage, a failed probe, a failed or skipped model |
| 2 | Bad usage, project or input: a refused model or file |
| 3 | The store could not be used |

## Formats

Commands that print rows take `--format table|csv|json`, and `-o FILE` for .csv, .json, .parquet or .xlsx.

- **JSON** is an array of objects. Timestamps are ISO 8601 in UTC, dates `YYYY-MM-DD`, decimals are strings, integers
  and floats are exact numbers, and NULL is `null`. NaN and the infinities are the strings `nan`, `inf` and `-inf`.
- **CSV** is safe to open in a spreadsheet: text that begins with `=`, `+`, `-` or `@`, and is no plain number, gets an
  apostrophe before it. For exact values use JSON or Parquet.
- **xlsx** is one sheet with real numbers, booleans, dates and times. Text is never a formula or a link. Timestamps with
  a zone are in UTC, and their cells show that. Times are cut to the millisecond, with a notice. These are written as
  text: integers and decimals of over 15 digits, NaN, the infinities, dates before March 1900 or after 9999, intervals
  and nested values. Over 1,048,575 rows, 16,384 columns or 32,767 characters in a cell is an error, and writes no file.
- **A table** is for reading. It fits the terminal, or `COLUMNS`: a column that is too wide is wrapped, or goes below
  its row as `name: value`. Without either, `check` fits 80 characters, and other tables have one line for each row. A
  cell is cut at 1,000 characters, or at 200 before the last column of such a line, and the table says so.

For `backfill`, `verify`, `restate`, `acknowledge` and `status`, a table joins neighbouring partitions into ranges. The
other formats have a row for each asset and partition, with `asset`, `partition`, `status`, `digest`, `rows` and
`version`; all but `status` add `causes`, `error` and `explanation`.

Where a run's table would have over 10 rows, what is `published` or a `match` is summed up, as in `84 assets`, and
`ingest`, `export`, `test` and `probe` only count what went well. The table of `check` has no empty columns, and shows
what only a model's checks read as `checks_read`. The other formats list everything, and have those in `reads`.

## Shell completion

Run `replay --install-completion` once in bash, zsh or fish, and open a new shell. `--show-completion` prints the script
instead. Tab then completes commands, options, and the names of assets, sources, calendars and exports. It runs no
model and no dbt, so it works in a broken project, and does not offer the models of dbt's packages.
"""


def reference():
    sections = [INTRODUCTION]
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = " ".join([name, *(each.metavar for each in arguments)])
        text = re.sub(r"^`(replay .*)`$", r"```\n\1\n```", inspect.cleandoc(command.help), flags=re.MULTILINE)
        rows = [
            f"| `{_spelled(each)}` | {each.help}{' Required.' if each.required else ''} |"
            for each in command.params
            if each not in arguments and each.name not in ("style", "output", "verbose", "help")
        ]
        table = "\n".join(["| Option | Meaning |", "|---|---|", *rows, ""]) if rows else ""
        sections.append(f"## `{usage}`\n\n{text}\n\n{table}".rstrip() + "\n")
    return "\n".join(sections)


def _spelled(option):
    return " ".join(filter(None, (option.opts[-1], option.metavar))).replace("|", r"\|")


if __name__ == "__main__":
    PAGE.write_text(reference())
