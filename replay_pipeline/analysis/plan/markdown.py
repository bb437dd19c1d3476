"""A plan as a comment on a pull request. It stays short however many models change."""

from collections.abc import Iterable, Iterator

from replay_pipeline import duck
from replay_pipeline.analysis.plan.result import AssetPlan, Plan
from replay_pipeline.wording import count, format_list, markdown_text

_LISTED, _EXPLAINED, _COLUMNS, _CELL, _MESSAGE = 25, 5, 8, 60, 400
_URGENCY = {"failed": 0, "changed": 1, "removed": 2, "new": 3}


def markdown(plan: Plan) -> str:
    notable = sorted(plan.notable, key=lambda each: _URGENCY[each.change])
    blocks = [f"### Plan\n\n{plan.summary}", *(f"> {_text(note, _MESSAGE)}" for note in plan.notes)]
    if notable:
        head = ["Asset", "Change", "Partitions", "First", "Last", "Rows added", "Removed", "Changed"]
        blocks.append(_table(head, map(_row, notable[:_LISTED])))
    if notable[_LISTED:]:
        blocks.append(f"And {len(notable) - _LISTED:,} more. `replay plan --format json` lists them all.")
    for each, names in Plan(notable, []).explained[:_EXPLAINED]:
        blocks += _details(each, names)
    return "\n\n".join(blocks) + "\n"


def _row(plan: AssetPlan) -> list[str | None]:
    rows = ("" if each is None else f"{each:,}" for each in (plan.rows_added, plan.rows_removed, plan.rows_changed))
    return [plan.asset, plan.change, f"{plan.partitions:,}", plan.first, plan.last, *rows]


def _details(plan: AssetPlan, names: list[str]) -> Iterator[str]:
    yield f"#### {format_list([_text(name, _CELL) for name in names])}"
    if plan.where:
        yield f"{_text(plan.where, _MESSAGE)}."
    if plan.error:
        yield f"> {_text(plan.error, _MESSAGE)}"
    if plan.columns:
        lines = [*map(str, plan.columns[:_COLUMNS])]
        lines += [f"and {count(len(plan.columns) - _COLUMNS, 'other column')}"] if plan.columns[_COLUMNS:] else []
        yield "\n".join(f"- {_text(line, _MESSAGE)}" for line in lines)
    if plan.sample:
        shown = plan.sample.select(range(min(plan.sample.num_columns, 2 * _COLUMNS)))
        with duck.connect() as db, duck.registered(db, {"_sample": shown}):
            rows = duck.rows(db, "SELECT COLUMNS(*)::VARCHAR FROM _sample")
        yield f"Some rows of {plan.sample_key}:"
        yield _table(shown.column_names, rows)


def _table(head: list[str], rows: Iterable[Iterable[str | None]]) -> str:
    first, *others = (f"| {' | '.join(_text(cell or '', _CELL) for cell in row)} |" for row in (head, *rows))
    return "\n".join([first, "|" + "---|" * len(head), *others])


def _text(text: str, most: int) -> str:
    return markdown_text(text if len(text) <= most else f"{text[:most]}...")
