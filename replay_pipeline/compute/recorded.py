"""A definition from the store as a model again."""

from collections.abc import Mapping

from replay_pipeline import duck
from replay_pipeline.compute.models import Model, SqlModel
from replay_pipeline.errors import ProjectError


def recorded_model(
    name: str, definition: str, text: str, assets: list[str], declared: Mapping[str, str]
) -> Model | None:
    """None for Python, since code from the store is never run, and for SQL that this engine no longer accepts."""
    if not definition.endswith(SqlModel.suffix):
        return None
    try:
        with duck.connect() as db:
            return SqlModel.parse(db, name, f"the recorded SQL of {name}", text, assets, declared)
    except ProjectError:
        return None
