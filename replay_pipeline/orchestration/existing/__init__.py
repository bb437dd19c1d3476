"""Rerun checks on assets that a user already has, with no project file."""

from replay_pipeline.orchestration.existing.accept import accept_job
from replay_pipeline.orchestration.existing.checks import rerun_checks
from replay_pipeline.orchestration.existing.reading import ReadContext

__all__ = ["ReadContext", "accept_job", "rerun_checks"]
