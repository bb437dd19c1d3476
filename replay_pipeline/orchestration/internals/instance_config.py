"""For opening an instance with settings added to its dagster.yaml."""

from dagster._core.instance.config import dagster_instance_config
from dagster._core.instance.ref import InstanceRef

__all__ = ["InstanceRef", "dagster_instance_config"]
