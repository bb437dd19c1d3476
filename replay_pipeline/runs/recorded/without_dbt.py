"""A pinned rerun needs no dbt: the store has each model as it was compiled."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from replay_pipeline import duck
from replay_pipeline.errors import DamageError, ProjectError
from replay_pipeline.models.dbt import DbtModel, DbtProject
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.model import SqlModel
from replay_pipeline.models.python.discovery import Function, functions
from replay_pipeline.models.seeds import SeedModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.code_files import model_files
from replay_pipeline.project.keys import by_calendar
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.macros import Library
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import ModelVersion


def graph_without_dbt(config: Config, store: Store, partitions: Sequence[Partition]) -> Graph:
    """The published models that the project's own folder does not define stand in for dbt's.

    Any other that the project names, and that these partitions lack, is refused.
    """
    own = {*config.sources, *config.settings.joins, *(file.path.stem for file in model_files(config.root, ".sql"))}
    marked = [each for file in model_files(config.root, ".py") for each in functions(file)]
    own |= {each.name for each in marked}
    store.read_ahead(partition.key for partition in partitions)
    newest: dict[str, ModelVersion] = {}
    for key in [
        *(partition.key for partition in partitions),
        *(keys[-1] for keys in by_calendar(store.partitions()).values()),
    ]:
        with suppress(DamageError):  # it is raised again for whatever needs this ledger
            latest, retired = (ledger := store.ledger(key)).latest(), ledger.retired()
            newest |= {
                name: each
                for name, each in latest.items()
                if isinstance(each, ModelVersion) and name not in own | retired
            }
    models = []
    for name, version in newest.items():
        model = DbtModel(
            name=name, file=f"the recorded definition of {name}", is_seed=version.definition.endswith(SeedModel.suffix)
        )
        with suppress(DamageError):
            if model.is_seed or version.definition.endswith(SqlModel.suffix):
                model.text = store.blobs.read(version.definition).decode()
        models += [model] if model.text else []
    known = {name.lower() for name in (*own, *(model.name for model in models))}
    for name in _named(config, marked):
        if name.lower() not in known:
            known.add(name.lower())
            refusal = f"{name} has no recorded definition.", "Run without --pinned."
            models.append(DbtModel(name=name, file=PROJECT_FILE, refusal=refusal))
    return Graph(config, lenient=True, dbt=DbtProject(models=models))


def _named(config: Config, marked: Sequence[Function]) -> Iterator[str]:
    """The assets that settings, Python models and checks name."""
    yield from config.settings.models
    for function in marked:
        yield from (name for name, optional in function.parameters.items() if not optional and name != "run")
        yield from (read.asset for read in function.earlier)
    with duck.connect() as db:
        library = Library.of(db, config, None)
        for settings in config.settings.models.values():
            for sql in *settings.checks.values(), *settings.warnings.values():
                with suppress(ProjectError):  # the graph raises it, with its place
                    yield from (InputRef.parse(table).asset for table in library.parse(db, sql, "")[0].reads)
