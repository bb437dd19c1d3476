"""The project settings that publishing fixes: the calendar for good, and the tenant scope from below."""

from replay_pipeline.errors import ProjectError
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.times import format_duration
from replay_pipeline.store.log import Entry, Log


class LockedSettings(Entry):
    project: str
    cadence: str
    timezone: str
    cutoff_offset: str
    tenants: list[str] | None = None


def check_locked_settings(log: Log[LockedSettings], config: Config) -> None:
    if not log.entries:
        return
    fixed, wanted = log.entries[-1], _terms(log, config)
    for setting in ("cadence", "timezone", "cutoff_offset"):
        if (before := getattr(fixed, setting)) != (after := getattr(wanted, setting)):
            raise ProjectError(
                f"{PROJECT_FILE}: project.{setting} comes to {after!r}, but partitions were published under "
                f"{before!r}. Their keys would stand for other cutoffs.",
                'Put it back, or publish afresh with another store, as in store = ".replay-2" under [project].',
            )
    if wanted.tenants is not None and not (fixed.tenants and set(fixed.tenants) <= set(wanted.tenants)):
        raise ProjectError(
            f"{PROJECT_FILE}: project.tenants may grow but not shrink, and partitions were published for "
            f"{', '.join(fixed.tenants) if fixed.tenants else 'all tenants'}.",
            'Put it back, or publish the narrower scope with another store, as in store = ".replay-2" under [project].',
        )


def lock_settings(log: Log[LockedSettings], config: Config) -> None:
    """Record the terms before something is published under them."""
    while True:
        check_locked_settings(log, config)
        wanted = _terms(log, config)
        if log.entries and log.entries[-1].tenants == wanted.tenants:
            log.confirm()
            return
        if log.append(wanted):
            return


def _terms(log: Log[LockedSettings], config: Config) -> LockedSettings:
    project = config.settings.project
    return LockedSettings(
        at=log.stamp(),
        project=project.name,
        cadence=config.calendar.cron,
        timezone=project.timezone,
        cutoff_offset=format_duration(project.cutoff_offset),
        tenants=project.tenants and sorted(set(project.tenants)),
    )
