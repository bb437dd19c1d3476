"""Names in Dagster. Each includes the project's name, so that the definitions of several projects can be merged."""

import dagster as dg

from replay_pipeline.project.keys import qualified, split
from replay_pipeline.project.loading import Config

PARTITIONS_OP = "partitions"


def asset_key(config: Config, name: str) -> dg.AssetKey:
    """Of the config's calendar, unless the name has another's."""
    calendar, asset = split(name)
    return dg.AssetKey([config.name, *qualified(calendar or config.calendar.name, asset).split(".")])


def history_key(config: Config, source: str) -> dg.AssetKey:
    return dg.AssetKey([config.name, "history", source])


def export_key(config: Config, export: str) -> dg.AssetKey:
    return dg.AssetKey([config.name, "export", export])


def prefixed(config: Config, name: str) -> str:
    """For jobs, schedules, the sensor and the resource."""
    return f"{config.name}_{name}"


def on_calendar(config: Config, name: str) -> str:
    """For what each calendar has its own of: publish, or close_publish."""
    return qualified(config.calendar.name, name).replace(".", "_")


def publish_job(config: Config) -> str:
    return prefixed(config, on_calendar(config, "publish"))


def partitions_op(config: Config) -> str:
    return op_name(config, qualified(config.calendar.name, PARTITIONS_OP).replace(".", "__"))


def op_name(config: Config, name: str) -> str:
    """Two underscores, because an op may not have the same name as a job."""
    return f"{config.name}__{name}"
