"""Compare an asset's pages with what Dagster shows. The sensor looks for differences, and every run reports them."""

from dataclasses import dataclass, field, replace

import dagster as dg

from replay_pipeline.models.graph import REPRODUCIBLE
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.pages import NEXT_STEP, PLAIN, UNRECORDED, Item, Page
from replay_pipeline.orchestration.shown import Shown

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
    found = [_difference(page, shown) for page in pages]
    _keep_red_in_front(found, shown)
    return [*filter(None, found)]


def _keep_red_in_front(found: list[Difference], shown: Shown) -> None:
    """The graph shows only a check's newest result. That is to be red while any partition fails `reproducible`."""
    red = [(each, item) for each in found if (item := each.page.checks.get(REPRODUCIBLE)) and not item.passed]
    if not red or any(REPRODUCIBLE in each.checks for each, _ in red):
        return
    if any(REPRODUCIBLE in each.checks for each in found) or shown.has_passed_last(REPRODUCIBLE):
        last, item = red[-1]
        last.checks[REPRODUCIBLE] = _with_earlier_details(item, shown.failure(REPRODUCIBLE, last.page.partition))


def _difference(page: Page, shown: Shown) -> Difference:
    key, found, checks = page.partition, Difference(page), page.checks
    if page.materialization and (page.materialization.is_new or not _is_materialized(page, shown)):
        found.materialization = page.materialization
    if page.observation and not _is_observed(page.observation, key, None if found.materialization else shown):
        found.observation = page.observation
    if page.is_missing and not page.observation and key in shown.materializations:
        checks = checks | {REPRODUCIBLE: _LOST}
    for name, item in checks.items():
        if item is None:
            found.skipped += [name] if shown.colour(name, key) == "broken" else []
        elif item.is_new:
            found.checks[name] = item
        # A materialization hides all results. Two passes are told apart only by the observation beside them.
        elif (
            found.materialization
            or (found.observation and name == REPRODUCIBLE)
            or not _is_checked(page, name, item, shown)
        ):
            found.checks[name] = _with_earlier_details(item, None if item.passed else shown.failure(name, key))
    return found


def _is_materialized(page: Page, shown: Shown) -> bool:
    record = shown.materializations.get(page.partition)
    assert page.materialization
    return _has(record and record.asset_materialization, page.materialization.facts) and shown.is_materialized(
        page.partition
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
    if not (event and (last := event.asset_check_evaluation)):
        return False
    if UNRECORDED in last.metadata:  # it stands until the records have news
        return not page.changed_at or page.changed_at.timestamp() < event.timestamp
    return not item.passed and _has(last, item.facts)


def _with_earlier_details(item: Item, event: dg.EventLogEntry | None) -> Item:
    """Such as the rows that differ, if the same result was reported before."""
    last = event.asset_check_evaluation if event else None
    if not last or not _has(last, {name: each for name, each in item.facts.items() if name != NEXT_STEP}):
        return item
    return replace(item, details={name: each for name, each in last.metadata.items() if name not in item.facts})


def _has(
    event: dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation | None, facts: Metadata
) -> bool:
    return event is not None and all(
        (event.metadata[name].value if name in event.metadata else None) == each for name, each in facts.items()
    )
