"""A definition from the store as a model again."""

from replay_pipeline import duck
from replay_pipeline.errors import ProjectError
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.models.model import Model, SqlModel
from replay_pipeline.models.seeds import SeedModel
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.macros import Library
from replay_pipeline.store.ledger import ModelBuild


def recorded_model(name: str, version: ModelBuild, text: str, calendar: Calendar) -> Model | None:
    """None for Python, which is run only on request, and for SQL that this engine no longer accepts."""
    if version.is_join:
        return JoinModel.parse(name, text, calendar)
    if version.definition.endswith(SeedModel.suffix):
        return SeedModel(name, f"the recorded rows of {name}", text, [], version.declared)
    if not version.definition.endswith(SqlModel.suffix):
        return None
    try:
        with duck.connect() as db:
            library, sql = Library.split(text)
            return SqlModel.parse(
                db, name, f"the recorded SQL of {name}", sql, assets_read(version), version.declared, library
            )
    except ProjectError:
        return None


def assets_read(version: ModelBuild) -> list[str]:
    earlier = map(InputRef.parse, version.earlier)
    return [*version.inputs, *(str(read) if read.calendar else read.asset for read in earlier)]
