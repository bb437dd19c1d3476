"""Dagster's view of a project: assets, checks, jobs, schedules, a sensor and a resource. No rule lives here."""

from replay_pipeline.orchestration.assembly import build_definitions

__all__ = ["build_definitions"]
