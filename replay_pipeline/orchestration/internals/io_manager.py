"""For loading one partition through an asset's IO manager."""

from dagster._core.execution.plan.utils import build_resources_for_manager

__all__ = ["build_resources_for_manager"]
