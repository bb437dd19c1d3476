"""A definition from the store as a model again."""

from replay_pipeline import duck
from replay_pipeline.compute.joins import JoinModel
from replay_pipeline.compute.models import Model, SqlModel, asset_of
from replay_pipeline.errors import ProjectError
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.store.ledger import Version


def recorded_model(name: str, version: Version, text: str, calendar: Calendar) -> Model | None:
    """None for Python, since code from the store is never run, and for SQL that this engine no longer accepts."""
    definition, assets = version.definition or "", [*version.inputs, *map(asset_of, version.earlier)]
    if definition.endswith(JoinModel.suffix):
        return JoinModel.parse(name, text, calendar)
    if not definition.endswith(SqlModel.suffix):
        return None
    try:
        with duck.connect() as db:
            return SqlModel.parse(db, name, f"the recorded SQL of {name}", text, assets, version.declared)
    except ProjectError:
        return None
