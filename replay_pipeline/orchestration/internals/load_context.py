"""For handing what the code server loaded to the process of a run."""

from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext

__all__ = ["DefinitionsLoadContext"]
