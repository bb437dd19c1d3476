"""A project in Dagster: assets, checks, jobs, schedules, a sensor and a resource. The library does their work."""

from replay_pipeline.orchestration.definitions import build_definitions

__all__ = ["build_definitions"]
