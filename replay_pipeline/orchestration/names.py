"""Names in Dagster. Each includes the project's name, so that the definitions of several projects can be merged."""

import dagster as dg

from replay_pipeline.project.loading import Config

PARTITIONS_OP = "partitions"


def asset_key(config: Config, name: str) -> dg.AssetKey:
    return dg.AssetKey([config.name, name])


def history_key(config: Config, source: str) -> dg.AssetKey:
    return dg.AssetKey([config.name, "history", source])


def export_key(config: Config, export: str) -> dg.AssetKey:
    return dg.AssetKey([config.name, "export", export])


def prefixed(config: Config, name: str) -> str:
    """For jobs, schedules, the sensor and the resource."""
    return f"{config.name}_{name}"


def op_name(config: Config, name: str) -> str:
    """Two underscores, because an op may not have the same name as a job."""
    return f"{config.name}__{name}"
