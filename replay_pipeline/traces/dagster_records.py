"""Edits to the JSON that Dagster stores. They change only text for people, so it can still read each record."""

from collections.abc import Callable, Collection
from typing import Any

from replay_pipeline.traces.values import Values

REMOVED = "Removed by an erasure, since it may have quoted rows."
_FREE_TEXT = {"message", "user_message", "description", "skip_reason", "text", "md_str", "url", "path", "data"}
# The text in a project's metadata that is made of the ledger's records, and of no row.
FROM_RECORDS = {
    *("status", "version", "digest", "cutoff", "store_id", "causes", "published_digest", "rerun_digest", "next_step"),
    *("reason", "author", "decided_at", "revoked", "also_revoked", "partitions", "changed_by", "damage", "summary"),
    *("erasure", "erased_by", "erased_at", "failed_at", "not_in_the_ledger"),
}
_MAY_QUOTE = ("TextMetadataEntryData", "TableMetadataEntryData", "MarkdownMetadataEntryData", "JsonMetadataEntryData")
_NOTICE = {"__class__": "TextMetadataEntryData", "text": REMOVED}


def with_text(record: Any, edit: Callable[[str], str], is_free: bool = False) -> Any:
    """With each message, description and cell edited."""
    if isinstance(record, dict) and record.get("__class__") != "AssetKey":  # which has a `path` too
        return {
            name: each if name.startswith("__") else with_text(each, edit, is_free or name in _FREE_TEXT)
            for name, each in record.items()
        }
    if isinstance(record, list):
        return [with_text(each, edit, is_free) for each in record]
    return edit(record) if is_free and isinstance(record, str) else record


def redacted(record: Any, values: Values) -> Any:
    """A plain word in a run's config or tags is likelier to be a setting, and a re-execution would need it."""
    record = with_text(record, values.redacted)
    if isinstance(record, dict) and record.get("__class__") == "PipelineRun":
        record |= {name: with_text(record[name], values.unmistakable.redacted, True) for name in ("run_config", "tags")}
    return record


def without_quotes(record: Any, runs: Collection[str], steps: str) -> Any:
    """With no preview, sample, log line or error left in the events of these runs. `steps` begins the project's."""
    if not isinstance(record, dict):
        return record
    if record.get("__class__") != "EventLogEntry":
        return {name: without_quotes(each, runs, steps) for name, each in record.items()}
    if record["run_id"] not in runs or not (record.get("step_key") or steps).startswith(steps):
        return record
    if not (event := record.get("dagster_event")):
        return _without_errors(record) | {"message": "", "user_message": REMOVED}
    is_dagsters = event["event_type_value"].startswith(("ENGINE", "RESOURCE", "STEP_WORKER", "PIPELINE"))
    return _without_errors(record if is_dagsters else _without_rows(record))


def without_conditions(run: Any) -> Any:
    """A run of the job `erase`, less the values in its config."""
    if not isinstance(run, dict):
        return run
    return {
        name: [_without_value(condition) for condition in each]
        if name == "where" and isinstance(each, list)
        else without_conditions(each)
        for name, each in run.items()
    }


def _without_value(condition: str) -> str:
    column, equals, value = condition.partition("=")
    return condition if value.startswith("${") else f"{column if equals else ''}="


def _without_rows(record: Any, label: str | None = None) -> Any:
    if isinstance(record, list):
        return [_without_rows(each) for each in record]
    if not isinstance(record, dict):
        return record
    if record.get("__class__") in _MAY_QUOTE:
        return record if label in FROM_RECORDS else _NOTICE
    return {
        name: _without_rows(each, record["label"] if name == "entry_data" else name) for name, each in record.items()
    }


def _without_errors(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    text = {"SerializableErrorInfo": "message", "UserFailureData": "description"}.get(record.get("__class__", ""))
    return {name: REMOVED if name == text else _without_errors(each) for name, each in record.items()}
