"""Compare an asset's pages with what Dagster shows. The sensor looks for differences, and every run reports them."""

from dataclasses import dataclass, field, replace
from datetime import datetime

import dagster as dg

from replay_pipeline.models.graph import REPRODUCIBLE
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.pages import NEXT_STEP, PLAIN, UNRECORDED, Item, Page
from replay_pipeline.orchestration.shown import Shown
from replay_pipeline.traces.dagster_records import FROM_RECORDS

_LOST = Item(
    {"status": "missing", NEXT_STEP: "Restore the store from a newer backup, or materialize the partition again."},
    description="Dagster shows it as materialized, but the ledger does not have it.",
    passed=False,
)


@dataclass
class Difference:
    """The items of a page that are to be reported. The checks that are `skipped` show as failed, and never ran."""

    page: Page
    materialization: Item | None = None
    observation: Item | None = None
    checks: dict[str, Item] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.materialization or self.observation or self.checks or self.skipped)


def differences(pages: list[Page], shown: Shown) -> list[Difference]:
    pages = [replace(page, checks={name: _standing(page, name, shown) for name in page.checks}) for page in pages]
    found = [_difference(page, shown) for page in pages]
    _keep_red_in_front(found, shown)
    return [*filter(None, found)]


def _standing(page: Page, name: str, shown: Shown) -> Item | None:
    """The page's own result, except where Dagster was told of something that the records do not hold."""
    item, key = page.checks[name], page.partition
    if item and item.is_new:
        return item
    if name == REPRODUCIBLE and page.is_missing and not page.observation and key in shown.materializations:
        return _LOST
    colour = shown.colour(name, key)
    if item is None:  # such as a check that an earlier release ran
        is_lost = page.published_at and colour in ("broken", "hidden")
        return _again(shown.result(name, key), page.published_at) if is_lost else None
    failure = shown.failure(name, key) if colour != "passed" else None
    if failure and failure.asset_check_evaluation and UNRECORDED in failure.asset_check_evaluation.metadata:
        return _again(shown.result(name, key), page.changed_at) or item
    return item


def _again(event: dg.EventLogEntry | None, news: datetime | None) -> Item | None:
    """An earlier result, unless the records have had news since."""
    if not (event and (last := event.asset_check_evaluation)) or (news and news.timestamp() > event.timestamp):
        return None
    facts = {name: each.value for name, each in last.metadata.items() if name in FROM_RECORDS}
    is_warning = last.severity == dg.AssetCheckSeverity.WARN
    return Item(facts, description=last.description, passed=last.passed, is_warning=is_warning, is_brief=True)


def _keep_red_in_front(found: list[Difference], shown: Shown) -> None:
    """The graph shows only a check's newest result. That is to be the worst that `reproducible` has."""
    red = [(each, item) for each in found if (item := each.page.checks.get(REPRODUCIBLE)) and not item.passed]
    worst = [(each, item) for each, item in red if not item.is_warning] or red
    if not worst or any(REPRODUCIBLE in each.checks for each, _ in worst):
        return
    (last, item), front = worst[-1], shown.in_front(REPRODUCIBLE)
    is_as_bad = front and not front.passed and (item.is_warning or front.severity == dg.AssetCheckSeverity.ERROR)
    if not is_as_bad or any(REPRODUCIBLE in (*each.checks, *each.skipped) for each in found):
        last.checks[REPRODUCIBLE] = _in_full(last.page, REPRODUCIBLE, item, shown)


def _difference(page: Page, shown: Shown) -> Difference:
    key, found = page.partition, Difference(page)
    if page.materialization and (page.materialization.is_new or not _is_materialized(page, shown)):
        found.materialization = page.materialization
    if page.observation and not _is_observed(page.observation, key, None if found.materialization else shown):
        found.observation = page.observation
    for name, item in page.checks.items():
        if item is None:
            found.skipped += [name] if key and shown.colour(name, key) == "broken" else []
        elif item.is_new:
            found.checks[name] = item
        # A materialization hides all results. Two passes are told apart only by the observation beside them.
        elif (
            found.materialization
            or (found.observation and name == REPRODUCIBLE)
            or not _is_checked(page, name, item, shown)
        ):
            found.checks[name] = _in_full(page, name, item, shown)
    return found


def _is_materialized(page: Page, shown: Shown) -> bool:
    record = shown.materializations.get(page.partition)
    assert page.materialization
    return _has(record and record.asset_materialization, page.materialization.facts) and (
        page.may_stay_failed or shown.is_materialized(page.partition)
    )


def _is_observed(item: Item, key: str | None, shown: Shown | None) -> bool:
    """A partition that is simply published needs an observation only to correct an earlier event."""
    last: dg.AssetObservation | dg.AssetMaterialization | None = None
    if shown and not item.is_new:
        record = shown.materializations.get(key)
        last = shown.observation(key) or (record.asset_materialization if record else None)
    if item.facts["status"] in PLAIN:
        return not last or "status" not in last.metadata or last.metadata["status"].value in PLAIN
    return _has(last, item.facts)


def _is_checked(page: Page, name: str, item: Item, shown: Shown) -> bool:
    colour = shown.colour(name, page.partition)
    if colour != "failed":
        return colour == "running" or (colour == "passed" and item.passed)
    event = shown.failure(name, page.partition)
    return not item.passed and _has(event and event.asset_check_evaluation, item.facts)


def _in_full(page: Page, name: str, item: Item, shown: Shown) -> Item:
    """With what a run told of the same result, such as the rows that differ. An erasure may concern those."""
    event = shown.failure(name, page.partition) if item.is_brief and not item.passed else None
    if not (event and (last := event.asset_check_evaluation)):
        return item
    is_same = _has(last, {label: each for label, each in item.facts.items() if label != NEXT_STEP})
    if not is_same or (page.erased_at and not shown.began_after(event.run_id, page.erased_at)):
        return item
    return replace(item, details={label: each for label, each in last.metadata.items() if label not in item.facts})


def _has(
    event: dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation | None, facts: Metadata
) -> bool:
    return event is not None and all(
        (event.metadata[name].value if name in event.metadata else None) == each for name, each in facts.items()
    )
