"""Stand-ins for the assets and checks that left the project after Dagster loaded it.

Dagster plans a run from what it loaded, but the run's process reads the files again. If it then lacks a step, an asset
or a check of that plan, Dagster reports a framework error before any of our code can say what to do.
"""

from collections.abc import Callable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from functools import wraps
from typing import Any

import dagster as dg

from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.outline import Key, Outline, Step


def with_stand_ins(
    assets: Sequence[dg.AssetsDefinition], loaded: Outline, env: OpEnvironment
) -> list[dg.AssetsDefinition]:
    found = {each.op.name: each for each in assets}
    return [
        *(found | {name: _completed(name, found.get(name), step, env) for name, step in loaded.steps.items()}).values()
    ]


def _completed(name: str, own: dg.AssetsDefinition | None, step: Step, env: OpEnvironment) -> dg.AssetsDefinition:
    specs, check_specs = ([*own.specs], [*own.check_specs]) if own else ([], [])
    assets = {dg.AssetKey(path) for path in step.assets} - {spec.key for spec in specs}
    checks = {dg.AssetCheckKey(dg.AssetKey(path), check) for path, check in step.checks}
    checks -= {spec.key for spec in check_specs}
    if own and not (assets or checks):
        return own
    partitions, policy = (own.partitions_def, own.backfill_policy) if own else (None, None)
    specs += [dg.AssetSpec(key, partitions_def=partitions, skippable=True) for key in sorted(assets)]
    check_specs += [dg.AssetCheckSpec(key.name, asset=key.asset_key, partitions_def=partitions) for key in checks]
    return dg.multi_asset(name=name, specs=specs, check_specs=check_specs, can_subset=True, backfill_policy=policy)(
        _work(own, {*assets, *checks}, env)
    )


def _work(own: dg.AssetsDefinition | None, gone: set[Key], env: OpEnvironment) -> Callable[..., Iterator[Any]]:
    def nothing(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with env.open_project(context):
            yield from ()

    compute: Any = own and own.op.compute_fn
    work = compute.decorated_fn if own else nothing

    @wraps(work)
    def with_the_rest(context: dg.AssetExecutionContext, **arguments: Any) -> Iterator[Any]:
        rest = _Without(context, gone)
        yield from (
            work(rest, **arguments) if rest.selected_asset_keys or rest.selected_asset_check_keys else nothing(rest)
        )

    return with_the_rest


class _Without(dg.AssetExecutionContext):
    """A run of a whole job, such as the schedule's, leaves out what is gone. One that names it is refused later."""

    def __init__(self, context: dg.AssetExecutionContext, gone: set[Key]) -> None:
        super().__init__(context.op_execution_context)
        named = {*(context.run.asset_selection or ()), *(context.run.asset_check_selection or ())}
        self._hidden = gone - named

    @property
    def selected_asset_keys(self) -> AbstractSet[dg.AssetKey]:
        return {key for key in self.op_execution_context.selected_asset_keys if key not in self._hidden}

    @property
    def selected_asset_check_keys(self) -> AbstractSet[dg.AssetCheckKey]:
        return {key for key in self.op_execution_context.selected_asset_check_keys if key not in self._hidden}
