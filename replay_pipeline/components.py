"""The Dagster component, for a `dg` project's `defs.yaml`. `dg list components` imports this module."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from replay_pipeline.errors import ProjectError
from replay_pipeline.project.loading import PROJECT_FILE


class ReplayProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """A replay-pipeline project: its assets, checks, jobs, schedules, sensors and warehouse resource."""

    project: str = Field(description=f"The folder of {PROJECT_FILE}, relative to this defs.yaml.", examples=["../shop"])
    upstream: dict[str, str | list[str]] | None = Field(
        default=None, description="For each source, the keys of the assets that produce its files, such as raw/orders."
    )
    scheduler: str | None = Field(default=None, description="Compute on this Dask cluster: tcp://HOST:PORT.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        from replay_pipeline.orchestration import build_definitions  # listing components need not load DuckDB

        folder = context.path.parent if context.path.is_file() else context.path
        path = (folder / Path(self.project).expanduser()).resolve()
        if not (path if path.name == PROJECT_FILE else path / PROJECT_FILE).is_file():
            raise ProjectError(
                f"project: there is no {PROJECT_FILE} in {path}.", f"Name the project's folder, relative to {folder}."
            )
        return build_definitions(path, self.upstream, scheduler=self.scheduler)
