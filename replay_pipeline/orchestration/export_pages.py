"""What Dagster should show about exports: a function of the ledger, and of each destination's own records."""

import hashlib
from collections.abc import Mapping, Sequence

from replay_pipeline import warehouse
from replay_pipeline.errors import DamageError
from replay_pipeline.exports import Exported, exported_models, failures
from replay_pipeline.exports.backlog import Backlog
from replay_pipeline.models.graph import Graph
from replay_pipeline.orchestration import dagster_tags, names
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.pages import NEXT_STEP, Item, Page
from replay_pipeline.store import StoreView
from replay_pipeline.wording import format_list

UP_TO_DATE = "up_to_date"
_STEP = "The sensor tries again. To see why it fails, materialize this asset."


def export_page(graph: Graph, store: StoreView, name: str, backlog: Backlog) -> Page:
    lacking = sorted({key for (_, key), exports in backlog.lacking.items() if name in exports})
    if name in backlog.unknown:
        return _behind(graph, name, {"status": "unknown"}, {"error": backlog.unknown[name]})
    if lacking:
        return _behind(graph, name, {"status": "behind", "partitions": format_list(lacking)}, {})
    return _current(graph, store, name, {})


def page_after(graph: Graph, store: StoreView, name: str, results: Sequence[Exported], backlog: Backlog) -> Page:
    """Once this run has tried to update it. `backlog` is asked for only if that failed."""
    own = [each for each in results if each.export == name]
    if problems := failures(own):
        page = export_page(graph, store, name, backlog)
        if page.materialization:  # it failed on what no partition lacks
            page = _behind(graph, name, {"status": "failed"}, {})
        check = page.checks[UP_TO_DATE]
        assert check
        check.details = {"error": "\n".join(problems)}
    else:
        written = {"partitions_written": sum(e.partitions for e in own), "rows_written": sum(e.rows for e in own)}
        page = _current(graph, store, name, written)
    for item in filter(None, [page.materialization, *page.checks.values()]):
        item.is_new = True
    return page


def _behind(graph: Graph, name: str, facts: Metadata, details: Metadata) -> Page:
    check = Item(facts | {NEXT_STEP: _STEP}, details, "It is not known to hold all that is published.", passed=False)
    return Page(names.export_key(graph.config, name), None, checks={UP_TO_DATE: check})


def _current(graph: Graph, store: StoreView, name: str, details: Metadata) -> Page:
    try:
        published = warehouse.published(store, exported_models(graph, name))
    except DamageError as error:
        return _behind(graph, name, {"status": "unknown"}, {"error": error.problem})
    page = Page(names.export_key(graph.config, name), None, checks={UP_TO_DATE: None})
    digests: Mapping[tuple[str, str], str] = {
        (model, key): each.digest for model, own in published.items() for key, each in own.items()
    }
    if digests or details:
        state = hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:16]
        facts = {"partitions": len({key for _, key in digests}), "digest": state}
        page.materialization = Item(facts, details, tags={dagster_tags.DATA_VERSION: state})
        page.checks[UP_TO_DATE] = Item(description="It holds the newest version of every published partition.")
    return page
