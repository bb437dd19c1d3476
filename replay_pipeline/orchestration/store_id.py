"""An empty disk must not pass as a first build: Dagster remembers which store its materializations came from."""

from pathlib import Path

import dagster as dg

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import StoreError
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.instance import own_home
from replay_pipeline.store import Store

STORE_ID = "store_id"


def require_same_store(instance: dg.DagsterInstance, project: ProjectContext) -> None:
    config, store = project.config, Store.of(project.config)
    keys = [names.history_key(config, source) for source in config.sources]
    keys += [names.asset_key(config, name) for name in project.graph().order]
    for key, event in instance.get_latest_materialization_events(keys).items():
        named = event and event.asset_materialization and event.asset_materialization.metadata.get(STORE_ID)
        if named and named.value != store.id:
            found = f"holds the store {store.id}" if store.id else "holds no store"
            own = Path(instance.root_directory).resolve() == own_home(config)
            raise StoreError(
                f"{key.to_user_string()} was last materialized from the store {named.value}, "
                f"but {store.files.location} {found}.",
                "Nothing was ingested or published. Mount or restore that store, or correct store under [project]. "
                f"To start again on purpose, wipe the materializations of all assets under {config.name}/ in Dagster"
                + (f", or delete {own_home(config)}, which holds only the run history." if own else "."),
            )
