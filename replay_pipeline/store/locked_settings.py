"""The project settings that publishing fixes: each calendar for good, and the tenant scope from below."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

from replay_pipeline.errors import ProjectError
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.project.keys import BASE, table_of, unqualified
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.times import format_time
from replay_pipeline.store.terms import Holidays, LockedSettings, Terms
from replay_pipeline.store.view import StoreView

_AFRESH = 'or publish afresh with another store, as in store = ".replay-2" under [project].'


def check_locked_settings(store: StoreView, config: Config) -> None:
    if not (entries := store.locked_settings.entries):
        return
    fixed, tenants = entries[-1], config.settings.project.tenants
    for name, terms in {BASE: fixed, **(fixed.calendars or {})}.items():
        if name not in config.calendars:
            raise ProjectError(
                f"{PROJECT_FILE}: partitions were published on the calendar {name}, which is no longer declared.",
                f'Put [calendars.{name}] back, with cadence = "{terms.cadence}" and cutoff_offset = '
                f'"{terms.cutoff_offset}". To stop it, give it an end.',
            )
        for setting, problem, remedy in _changes(store, config.calendars[name], terms):
            if not fixed.calendars or store.partitions(name):
                raise ProjectError(config.located(table_of(name), f"{setting} {problem}"), remedy)
    if tenants is not None and not (fixed.tenants and set(fixed.tenants) <= set(tenants)):
        raise ProjectError(
            f"{PROJECT_FILE}: project.tenants may grow but not shrink, and partitions were published for "
            f"{', '.join(fixed.tenants) if fixed.tenants else 'all tenants'}.",
            'Put it back, or publish the narrower scope with another store, as in store = ".replay-2" under [project].',
        )


def lock_settings(store: StoreView, config: Config) -> None:
    """Record the terms before something is published under them, on the config's calendar."""
    log, tenants = store.locked_settings, config.settings.project.tenants
    while True:
        check_locked_settings(store, config)
        last = log.entries[-1] if log.entries else None
        others = {config.calendar.name, *((last and last.calendars) or ())} - {BASE}
        wanted = LockedSettings(
            **dict(Terms.of(config.calendars[BASE])),
            at=log.stamp(),
            project=config.name,
            tenants=tenants and sorted(set(tenants)),
            calendars={name: Terms.of(config.calendars[name]) for name in sorted(others)} or None,
        )
        compared = {*Terms.model_fields, "tenants", "calendars"}
        if last and last.model_dump(include=compared) == wanted.model_dump(include=compared):
            log.confirm()
            return
        if log.append(wanted):
            return


def _changes(store: StoreView, calendar: Calendar, fixed: Terms) -> Iterator[tuple[str, str, str]]:
    """Each setting that would give published keys another meaning, with the problem and its remedy."""
    wanted = Terms.of(calendar)
    for setting in ("cadence", "timezone", "cutoff_offset"):
        if (before := getattr(fixed, setting)) != (after := getattr(wanted, setting)):
            problem = f"comes to {after!r}, but partitions were published under {before!r}."
            remedy = _AFRESH if calendar.name == BASE else "and declare a new calendar beside it."
            yield setting, f"{problem} Their keys would stand for other cutoffs.", f"Put it back, {remedy}"
            return
    if fixed.holidays and fixed.holidays != wanted.holidays:
        yield from _moved_by_holidays(store, calendar, fixed.holidays)


def _moved_by_holidays(store: StoreView, calendar: Calendar, fixed: Holidays) -> Iterator[tuple[str, str, str]]:
    """Holidays may change for days to come. Where only the library moves a cutoff, the recorded one stays in use."""
    listed = [date.fromisoformat(each) if each[0].isdigit() else each for each in fixed.listed]
    unedited = calendar.with_settings(holidays=listed, workdays=fixed.workdays)
    store.read_ahead(keys := store.partitions(calendar.name))
    for key in keys:
        now, before = (each.starting_at(key).first for each in (calendar, unedited))
        recorded = store.as_recorded(replace(now, key=key))
        end, recorded_end = (each.end.astimezone(calendar.zone).date() for each in (now, recorded))
        if calendar.is_business_daily and (now.key, end) != (key, recorded_end):
            day = unqualified(key) if now.key != key else min(end, recorded_end)
            was_off = now.key == key and end < recorded_end
            problem = f"now make {day} {'a' if was_off else 'no'} business day, but {key} was published otherwise."
            yield "holidays", problem, f"Add {day} to the list {'holidays' if was_off else 'workdays'} there."
        elif now.cutoff not in (recorded.cutoff, before.cutoff):
            problem = f"would move the cutoff of {key}, which was published at {format_time(recorded.cutoff)}."
            yield "holidays", problem, "Put them back, and change only days that no published partition has counted."
