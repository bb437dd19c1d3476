"""The settings that a delivery was read under, and whether today's would read it differently."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from pydantic import JsonValue

from replay_pipeline.intake.arrivals import Arrival
from replay_pipeline.intake.context import IngestContext
from replay_pipeline.intake.reading import ReadResult
from replay_pipeline.project.loading import Config
from replay_pipeline.project.sources import Availability, ReadSettings, Source
from replay_pipeline.store.blobs import name_for
from replay_pipeline.store.history import Delivery, History, Reading
from replay_pipeline.wording import count, format_list

# Types and the time zone are locked. `optional` and `keep_totals` change no file that was accepted.
_RECORDED = set(ReadSettings.model_fields) - {"columns", "optional", "timezone", "keep_totals"}


def reading_of(ctx: IngestContext, result: ReadResult) -> Reading | None:
    """A database's past states cannot be read again, so only its `headers` matter: they tell a rename."""
    source = ctx.source
    if source.url:
        return Reading(settings=source.model_dump(mode="json", include={"headers"})) if source.headers else None
    if query := _query_file(source):
        ctx.store.blobs.put(query, (source.query or "").encode())
    all_columns = not (result.undeclared or source.query) or None
    day_ends = _day_ends(ctx.config, ctx.name)
    return Reading(
        settings=_settings(source), query=query, records=result.records, all_columns=all_columns, day_ends=day_ends
    )


def settings_of(ctx: IngestContext, delivery: Delivery) -> dict[str, Any]:
    """The settings that read a delivery's file as it was read then. Format 1 recorded only the columns."""
    source, then, meaning = ctx.source, delivery.reading, delivery.meaning

    def declared(column: str | None) -> str | None:
        return column if column in delivery.columns else None

    settings: dict[str, Any] = {
        name: {column: each for column, each in getattr(source, name).items() if declared(column)}
        for name in ("headers", "formats")
    }
    if then:
        settings = {name: ReadSettings.model_fields[name].default for name in _RECORDED} | then.settings
    return settings | {
        "columns": delivery.columns,
        "optional": [name for name in delivery.columns if name not in (*meaning.identity, meaning.available_column)],
        "timezone": meaning.timezone,
        "keep_totals": True,
        "query": ctx.store.blobs.read_cached(then.query).decode() if then and then.query else None,
        "records": then and then.records,
        "available": Availability.model_construct(rule="column", column=meaning.available_column),
        "event_time": declared(source.event_time),
        "valid_to": declared(source.valid_to),
    }


def first_records(history: History, parts: Iterable[Arrival] = ()) -> str | None:
    """The JSON array that the source's first delivery was read from. `parts` are read, but not yet in the history."""
    readings = [*(each.reading for each in history.live), *(each.reading for each in parts)]
    return next((each.records for each in readings if each and each.records), None)


def differences(config: Config, name: str, delivery: Delivery) -> list[str]:
    """What today's settings may read differently from the delivery's file. Older releases recorded only the columns."""
    source = config.sources[name]
    return _differences(source, _settings(source), _query_file(source), _day_ends(config, name), delivery)


def _differences(
    source: Source, now: dict[str, JsonValue], query: str | None, day_ends: list[str], delivery: Delivery
) -> list[str]:
    then = None if source.url else delivery.reading
    changed = (
        [name for name in sorted({*then.settings, *now}) if then.settings.get(name) != now.get(name)] if then else []
    )
    if then and "null" in changed and not delivery.empty_text and _listed(then.settings) == _listed(now):
        changed.remove("null")
    if then and "records" in changed and source.records == then.records:
        changed.remove("records")
    if "since" in changed and not delivery.cut_before:
        changed.remove("since")
    if not source.url and (then.query if then else None) != query:
        changed.append("query")
    if then and then.day_ends is not None and set(then.day_ends) != set(day_ends) & delivery.columns.keys():
        changed.append("a join's `at`")
    new = [] if then and then.all_columns else [name for name in source.columns if name not in delivery.columns]
    return changed + [f"the column {name}" for name in new]


def _listed(settings: dict[str, JsonValue]) -> list[JsonValue]:
    """The values in `null`, other than empty text."""
    listed = settings.get("null")
    return [each for each in listed if each] if isinstance(listed, list) else []


def reread_advice(config: Config, name: str, history: History) -> str | None:
    source = config.sources[name]
    if source.url:
        return None
    today = _settings(source), _query_file(source), _day_ends(config, name)
    due = {each.position: changed for each in history.live if (changed := _differences(source, *today, each))}
    if source.parts:  # those that replaced each other before `parts` was set
        whole = {(each.origin.time, each.origin.path): each for each in history.live if not each.part}
        files = Counter(time for time, _ in whole)
        due |= {each.position: ["parts"] for (time, _), each in whole.items() if files[time] > 1}
    if not due:
        return None
    what = format_list(list(dict.fromkeys(setting for changed in due.values() for setting in changed)))
    return (
        f"{name}: a reread is due, since {count(len(due), 'delivery')} came before a change to {what}.\n"
        f"Stored rows stay as they were read until you run `replay ingest {name} --reread`."
    )


def _settings(source: Source) -> dict[str, JsonValue]:
    names = _RECORDED | ({"since"} if source.available_column else set())
    return source.model_dump(mode="json", include=names, exclude_defaults=True)


def _day_ends(config: Config, name: str) -> list[str]:
    """The columns in which a bare date is stored as the end of its day only because a join decides by them."""
    source = config.sources[name]
    anyway = source.available_column if source.available_column != source.event_time else None
    times = config.settings.decision_times(name) - {anyway}
    return sorted(each for each in times if source.columns.get(each) in ("timestamp", "timestamp_ntz"))


def _query_file(source: Source) -> str | None:
    return name_for("definitions", source.query.encode(), ".sql") if source.query else None
