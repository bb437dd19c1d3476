"""A pinned rerun needs no dbt: the store has each model as it was compiled."""

from collections.abc import Sequence
from contextlib import suppress

from replay_pipeline.compute.dbt import DbtModel, DbtProject
from replay_pipeline.compute.discovery import functions, model_files
from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.models import SqlModel
from replay_pipeline.compute.seeds import SeedModel
from replay_pipeline.errors import DamageError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.loading import Config
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import ModelVersion


def graph_without_dbt(config: Config, store: Store, partitions: Sequence[Partition]) -> Graph:
    """The published models that the project's own folder does not define stand in for dbt's."""
    own = {*config.sources, *config.settings.joins, *(file.path.stem for file in model_files(config.root, ".sql"))}
    own |= {each.name for file in model_files(config.root, ".py") for each in functions(file)}
    store.read_ahead(partition.key for partition in partitions)
    newest: dict[str, ModelVersion] = {}
    for key in [*(partition.key for partition in partitions), *store.partitions()[-1:]]:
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
    return Graph(config, lenient=True, dbt=DbtProject(models=models))
