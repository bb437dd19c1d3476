"""Which backdated commits changed the past of some tenants. A commit itself records only what it did to all of them."""

from collections.abc import Sequence

from replay_pipeline import duck
from replay_pipeline.intake.backdating import Backdating, backdating
from replay_pipeline.intake.commit_plan import CommitPlan
from replay_pipeline.intake.context import IngestContext
from replay_pipeline.project.columns import sql_type
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store.history import Change, Reread
from replay_pipeline.timeline.as_of import RowVersions


class OwnBackdating:
    """It makes the comparison that the commit made, on the tenants' rows alone."""

    def __init__(self, workspace: Workspace, tenants: Sequence[str]) -> None:
        self._config, self._store = workspace.config, workspace.store
        self._tenants = tenants
        self._found: dict[tuple[str, int], Backdating] = {}

    def __call__(self, source: str, commit: Change, key: str, join: str | None) -> bool:
        """A source without a tenant column is shared, so its changes are everyone's."""
        name = self._store.names.today(source)
        if name not in self._config.sources or not self._config.sources[name].tenant:
            return True
        if (name, commit.position) not in self._found:
            self._found[name, commit.position] = self._compared(name, commit)
        found = self._found[name, commit.position]
        return key in found.snapshots or key in found.joins.get(join or "", ())

    def _compared(self, name: str, commit: Change) -> Backdating:
        store, today = self._store, self._config.sources[name].snapshot_columns
        pins = commit.position - 1, commit.position
        sides, shapes = [store.history(name).up_to(pin) for pin in pins], [today]
        if isinstance(commit, Reread):  # only a pin still has what it replaced, perhaps with other columns
            sides = [store.history(name, pin) for pin in pins]
            stored = {column: sql_type(kind) for each in sides[0].deliveries for column, kind in each.columns.items()}
            shapes = [stored | today, today | stored]
        plans = []
        for columns in shapes:
            before, after = (RowVersions.of(store.blobs, each, columns, self._tenants) for each in sides)
            plans.append(CommitPlan(before, after, commit.earliest))
        with duck.connect() as db:
            return backdating(IngestContext(db, self._config, store, name), store.history(name), *plans)
