"""What Dagster should show about partitions: a function of the ledger. A run adds the details that only it has."""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from pathlib import PurePosixPath

from replay_pipeline.compute.checks import CheckResult
from replay_pipeline.errors import DamageError
from replay_pipeline.models.graph import REPRODUCIBLE, Graph
from replay_pipeline.orchestration import dagster_tags, display, metadata, names, specs
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.pages import NEXT_STEP, UNRECORDED, Item, Page
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.project.keys import calendar_of, unqualified
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.audit.partition_state import AssetStatus, PartitionState
from replay_pipeline.runs.audit.repairs import Repairs
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import AssetVersion, ModelVersion
from replay_pipeline.wording import count

HISTORY_VERSION = "0"  # A delivery changes no partition, unless it is backdated. The checks show exactly those.
_PREVIEW_ROWS, _REASON_LENGTH = 5, 1000
_VERDICTS = {
    "published": "Published and read back.",
    "restated": "Restated and read back. Earlier versions stay readable.",
    "match": "The rerun equals what was published.",
    "acknowledged": "The rerun differs from what was published, in the way that was acknowledged.",
    "mismatch": "The rerun differs from what was published.",
    "failed": "The rerun could not be computed.",
    "backdated": "Its past has changed since it was last run, so a rerun may differ.",
}


class PartitionPages:
    """Of one calendar. Make a new one after the store has changed.

    In Dagster, the sources `with_upstream` depend on a user's assets.
    """

    def __init__(self, graph: Graph, store: StoreView, with_upstream: Container[str]) -> None:
        self._with_upstream = with_upstream
        self._graph = graph
        self._store = store
        self._repairs = Repairs(graph, store)
        self._erased_at = store.maintenance.erased_at
        self._parents = specs.lineage(graph)
        self._provenance = cache(self._provenance_of)
        self._key = cache(lambda asset: names.asset_key(graph.config, asset))

    def of_ledger(self, keys: Iterable[str], assets: Iterable[str] | None = None) -> Iterator[list[Page]]:
        """For each asset, its pages."""
        self._store.read_ahead(keys := list(keys))
        for asset in self._graph.order if assets is None else assets:
            yield [self._page(asset, key, None) for key in keys]

    def of_run(self, outcomes: Iterable[Outcome]) -> Iterator[list[Page]]:
        """Removed models are left out. They are still in the ledger, but are no longer assets."""
        found: dict[str, list[Page]] = {asset: [] for asset in self._graph.order}
        for outcome in outcomes:
            if outcome.asset in found:
                found[outcome.asset].append(self._page(outcome.asset, outcome.partition, outcome))
        return filter(None, found.values())

    def columns(self, page: Page) -> Metadata:
        """What would be the same in nearly all of an asset's materializations, and so is only in some."""
        asset = page.asset.path[-1]
        version, model = self._repairs.state(page.key).latest[asset], self._graph.models.get(asset)
        if model and not model.made(version):  # today's SQL does not tell where its columns came from
            return {STORE_ID: self._store.id, "dagster/column_schema": display.schema(version.columns)}
        return {STORE_ID: self._store.id, **specs.column_metadata(self._graph, asset, version.columns)}

    def _page(self, asset: str, key: str, outcome: Outcome | None) -> Page:
        page = Page(self._key(asset), unqualified(key), calendar=calendar_of(key))
        page.checks = dict.fromkeys([*self._graph.check_names(asset), REPRODUCIBLE])
        try:
            state = self._repairs.state(key)
            if asset in state.latest:
                self._fill(page, asset, state, outcome)
            else:
                page.is_missing = True
        except DamageError as error:
            facts = {"status": "mismatch", "causes": "storage_damaged", "explanation": str(error)}
            page.checks[REPRODUCIBLE] = Item(facts, description="The records cannot be read.", passed=False)
        if outcome and page.is_missing and not outcome.built:
            reason = {"status": outcome.status, "error": str(outcome.error)[:_REASON_LENGTH]}
            page.observation = Item(reason, description="Not published, so its other checks are skipped.", is_new=True)
        if outcome:
            page.checks |= {check.name: self._just_checked(page, check, outcome) for check in outcome.checks}
        return page

    def _just_checked(self, page: Page, check: CheckResult, outcome: Outcome) -> Item:
        """A rerun's rows may not be the published ones. A check then passes only if neither fail it."""
        found = self._check(outcome.asset, check.name, check.rows if check.problem else None, outcome.digest)
        found.details = metadata.of_check(check)
        if not page.is_missing and outcome.digest != outcome.published_digest:
            if found.passed:
                found = page.checks.get(check.name) or found
            else:
                found.facts[UNRECORDED] = "It is about the rerun's rows, which are not the published ones."
        found.is_new = True
        return found

    def _fill(self, page: Page, asset: str, state: PartitionState, outcome: Outcome | None) -> None:
        version, status = state.latest[asset], state.status(asset)
        page.changed_at, page.published_at = (
            state.changed_at(asset),
            (state.erasure(asset) or state.publication(asset)).at,
        )
        page.erased_at = self._erased_at
        page.materialization = self._materialization(asset, state, outcome, status)
        page.observation = Item({"status": status.status, "note": status.note or "No difference is known."})
        if status.status == "acknowledged":
            page.observation.facts |= {"version": version.version, **metadata.of_decision(state.acknowledgement(asset))}
        for name, rows in state.findings(self._graph, asset).items():
            page.checks[name] = self._check(asset, name, rows, version.digest)
        page.checks[REPRODUCIBLE] = check = self._reproducible(asset, page.key, state, status)
        if not outcome:
            return
        check.is_new = True
        if not outcome.passed and check.passed and (outcome.unrecorded or outcome.status == "mismatch"):
            facts = {"status": outcome.status, "causes": ", ".join(outcome.causes), NEXT_STEP: outcome.next_step}
            facts |= {"rerun_digest": outcome.digest, UNRECORDED: outcome.unrecorded or "It was found afterwards."}
            page.checks[REPRODUCIBLE] = check = Item(
                facts, {}, _VERDICTS.get(outcome.status), passed=False, is_new=True
            )
        if outcome.status not in ("published", "match") and (details := metadata.of_difference(outcome)):
            check.details = details

    def _materialization(self, asset: str, state: PartitionState, outcome: Outcome | None, status: AssetStatus) -> Item:
        """It describes the published version. If a rerun gave other rows, only the check shows them."""
        version = state.latest[asset]
        details: Metadata = {
            "status": state.verdict(asset).status if status.status == "published" else None,
            **metadata.of_decision(state.restatement(asset)),
            **metadata.of_erasure(state.erasure(asset)),
            "cutoff": format_time(version.cutoff),
            "dagster/partition_row_count": version.rows,
        }
        if outcome and outcome.preview and outcome.digest == version.digest:
            details["preview"] = display.sample(outcome.preview.slice(0, _PREVIEW_ROWS))
        tags = self._provenance(asset, self._code_version(asset, state, version))
        tags = {**tags, dagster_tags.DATA_VERSION: version.digest[-16:]}
        return Item({"version": version.version, "digest": version.digest}, details, tags=tags)

    def _code_version(self, asset: str, state: PartitionState, version: AssetVersion) -> str:
        """Today's definition counts as the published one, once a rerun has matched."""
        if not isinstance(version, ModelVersion) or asset not in self._graph.models:
            return "snapshot"
        model = self._graph.models[asset]
        is_todays = state.verdict(asset).status == "match" or model.made(version)
        return PurePosixPath(model.definition if is_todays else version.definition).stem[:12]

    def _provenance_of(self, asset: str, code_version: str) -> Mapping[str, str]:
        """With these tags, Dagster calls a partition stale only for its code, and not after each ingest or rerun."""
        if asset in self._with_upstream:  # Dagster then goes by which was materialized last
            return {}
        config, tags = self._graph.config, {dagster_tags.CODE_VERSION: code_version}
        parents = [names.asset_key(config, name) for name in self._parents[asset]]
        for parent in parents if asset in self._graph.models else [names.history_key(config, asset)]:
            tags[f"{dagster_tags.INPUT_DATA_VERSION}/{parent.to_user_string()}"] = HISTORY_VERSION
            if asset in self._graph.models:
                tags[f"{dagster_tags.INPUT_EVENT_POINTER}/{parent.to_user_string()}"] = "NULL"
        return tags

    def _check(self, asset: str, name: str, rows: int | None, digest: str | None) -> Item:
        is_warning = self._graph.is_warning(asset, name)
        if rows is None:
            return Item(is_warning=is_warning)
        problem = f"It found {count(rows, 'row')}" if rows else "It could not run"
        details = {"problem": f"{problem}. Materialize the partition to see more."}
        return Item({"rows_found": rows, "digest": digest}, details, passed=False, is_warning=is_warning, is_brief=True)

    def _reproducible(self, asset: str, key: str, state: PartitionState, status: AssetStatus) -> Item:
        verdict, failure = state.verdict(asset), state.failure(asset)
        if status.status == "published":
            return Item({"status": verdict.status}, description=_VERDICTS[verdict.status])
        name, rerun = "failed" if failure else status.status, verdict.rerun
        facts: Metadata = {
            "status": name,
            "version": verdict.version.version,
            "published_digest": verdict.version.digest,
        }
        item = Item(facts, description=_VERDICTS[name], passed=name == "acknowledged", is_warning=name == "backdated")
        item.is_brief = True
        entry = failure or verdict.entry
        found = f"{entry.author} found this at {format_time(entry.at.replace(microsecond=0))}."
        if name == "failed":
            item.details["explanation"] = f"{found} Materialize the partition to see the error."
            facts["failed_at"] = format_time(entry.at)
            facts[NEXT_STEP] = "Fix the model or its input, and materialize the partition again."
        elif name == "backdated":
            step = metadata.repair_step(self._graph.config, self._repairs.around(asset, key))
            facts |= {"changed_by": status.note, NEXT_STEP: f"Materialize these partitions to see what differs. {step}"}
        elif rerun:
            facts |= {"causes": ", ".join(rerun.causes), "rerun_digest": rerun.digest}
            if name == "acknowledged":
                facts |= metadata.of_decision(state.acknowledgement(asset))
            else:
                outcome = Outcome(asset, key, verdict.version.cutoff, "mismatch", causes=list(rerun.causes))
                item.description = metadata.with_causes(_VERDICTS[name], outcome)
                item.details["explanation"] = f"{found} Materialize the partition to see the rows."
                facts[NEXT_STEP] = self._next_step(outcome)
        return item

    def _next_step(self, outcome: Outcome) -> str | None:
        if {"storage_damaged", "nondeterministic"} & set(outcome.causes):
            return outcome.next_step
        step = metadata.repair_step(self._graph.config, self._repairs.around(outcome.asset, outcome.partition))
        named = f"{outcome.asset} {outcome.partition}"
        return f"{step} `replay explain {named}` names the source rows, and `replay diff {named}` all that differ."
