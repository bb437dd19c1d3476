"""What a project's things are called in Dagster. Each name holds the project's, so that projects can be merged."""

import dagster as dg

from replay_pipeline.project.loading import Config


def asset_key(config: Config, name: str) -> dg.AssetKey:
    return dg.AssetKey([config.name, name])


def history_key(config: Config, source: str) -> dg.AssetKey:
    return dg.AssetKey([config.name, "history", source])


def prefixed(config: Config, name: str) -> str:
    """For jobs, schedules, the sensor and the resource."""
    return f"{config.name}_{name}"


def op_name(config: Config, name: str) -> str:
    """An op may not be named like a job."""
    return f"{config.name}__{name}"


def run_tags(config: Config) -> dict[str, str]:
    """What marks a run that has begun to work on this project's store."""
    return {f"replay/{config.name}": "true"}
