"""The check `reproducible`, as a step of its own after each asset."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, cast

import dagster as dg

from replay_pipeline.errors import BuildError
from replay_pipeline.models.graph import REPRODUCIBLE
from replay_pipeline.orchestration import dagster_tags
from replay_pipeline.orchestration.check_results import check_target, last_evaluation
from replay_pipeline.orchestration.dagster_warnings import ignore_dagster_warnings
from replay_pipeline.orchestration.existing import options
from replay_pipeline.orchestration.existing.anchor import anchor, calling_file
from replay_pipeline.orchestration.existing.evaluations import evaluation
from replay_pipeline.orchestration.existing.options import Asset, Names, PerAsset
from replay_pipeline.orchestration.existing.reading import Read, is_lost_with_its_run, resource_parameters, value_of
from replay_pipeline.orchestration.existing.store_location import StoreLocation
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.runs.baselines.comparison import (
    CheckedAsset,
    PartitionValue,
    baseline_outcome,
    compare_with_baseline,
)
from replay_pipeline.sql.sandbox import open_sandbox
from replay_pipeline.store import Store


def rerun_checks(
    assets: Asset | Iterable[object],
    store: str | os.PathLike[str],
    read: PerAsset[Read] | None = None,
    key: PerAsset[Names] | None = None,
    ignore: PerAsset[Names] = (),
    *,
    replaces: str | None = None,
) -> list[dg.AssetChecksDefinition]:
    """A check `reproducible` for each asset: every partition must keep the rows that it was first seen with.

    `store` is a persistent folder or an s3:// URL. A relative path is in the root of the calling file's project.
    `read(context)` returns a partition's rows, in place of the IO manager. `key` names the columns that pair rows in a
    diff, and `ignore` those that are not compared. Each of these three may be a mapping by asset. `replaces` is the id
    of a lost store, to start again without it.
    """
    found, location = options.by_key(assets), StoreLocation(os.fspath(store), anchor(calling_file()), replaces)
    checked, readers = options.checked_assets([*found], key, ignore), options.readers([*found], read)
    with ignore_dagster_warnings():  # checks per partition are a preview feature
        return [_definition(name, asset, location, checked[name], readers[name]) for name, asset in found.items()]


def _definition(
    key: dg.AssetKey, asset: Asset, location: StoreLocation, checked: CheckedAsset, read: Read | None
) -> dg.AssetChecksDefinition:
    own = asset if isinstance(asset, dg.AssetsDefinition) and asset.is_executable else None
    spec = dg.AssetCheckSpec(
        REPRODUCIBLE,
        asset=key,
        description="The partition has the rows that it was first seen with, or that were accepted since.",
        partitions_def=(asset.get_asset_spec(key) if isinstance(asset, dg.AssetsDefinition) else asset).partitions_def,
    )
    kind = cast(dg.DagsterType, dg.Out(Any).dagster_type)
    resources = set(resource_parameters(read) if read else ())
    if own:
        kind = own.node_def.output_def_named(own.get_output_name_for_asset_key(key)).dagster_type
        resources |= {name for op in own.node_def.iterate_op_defs() for name in op.required_resource_keys if read}

    def reproducible(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with location.opened(context.instance, spec.key) as store, open_sandbox("UTC") as sandbox:
            partitions = _partitions(context, spec, external=not own)
            if not read and own and is_lost_with_its_run(context, key):
                context.log.info(f"The value of {key.to_user_string()} was kept only for the run that made it.")
                yield from filter(None, (last_evaluation(context.instance, spec.key, each) for each in partitions))
                partitions = []
            store.ensure()
            for partition in partitions:
                built = _materialization(context.instance, key, partition)
                version = _version(context.instance, spec.key, partition, store)
                try:
                    value = value_of(context, spec, partition, read, kind, built)
                    current = PartitionValue(
                        partition, value, _code_version(built), version, built=bool(built) or not own
                    )
                    outcome = compare_with_baseline(store, sandbox, checked, current)
                except BuildError as error:
                    outcome = baseline_outcome(key.path, partition, "failed")
                    outcome.error = f"{key.to_user_string()}: {error}"
                outcome.version = outcome.version or version or None
                yield evaluation(spec.key, partition, check_target(built), store, outcome, location.accept_job)
        yield dg.Output(None, spec.get_python_identifier())

    return dg.multi_asset_check(
        name=spec.get_python_identifier(),
        specs=[spec],
        required_resource_keys=resources,
        resource_defs=own.resource_defs if own else None,
    )(reproducible)


def _partitions(context: dg.AssetCheckExecutionContext, spec: dg.AssetCheckSpec, *, external: bool) -> list[str | None]:
    """A run that names none, as "Execute all" does, is about all that was materialized or checked before."""
    if spec.partitions_def and (context.has_partition_key or context.has_partition_key_range):
        return [*context.partition_keys]
    instance = context.instance
    checked = instance.event_log_storage.get_asset_check_partition_info([spec.key])
    known = {each.partition_key for each in checked if last_evaluation(instance, spec.key, each.partition_key)}
    if spec.partitions_def:
        known |= instance.get_materialized_partitions(spec.asset_key)
        keys = spec.partitions_def.get_partition_keys(dynamic_partitions_store=instance)
        found: list[str | None] = [key for key in keys if key in known]
    else:
        found = [None] if external or known or _materialization(instance, spec.asset_key, None) else []
    if not found:
        context.log.info(f"{spec.asset_key.to_user_string()} was never materialized, so there is nothing to check.")
    return found


def _materialization(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=None if partition is None else [partition])
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def _code_version(record: dg.EventLogRecord | None) -> str | None:
    """The version of the code that made the rows. If the asset has none, Dagster stores the run's id in its place."""
    if not (record and record.asset_materialization):
        return None
    version = (record.asset_materialization.tags or {}).get(dagster_tags.CODE_VERSION)
    return None if version == record.run_id else version


def _version(instance: dg.DagsterInstance, key: dg.AssetCheckKey, partition: str | None, store: Store) -> int:
    """The baseline's version in Dagster's last result for this store, or 0."""
    last = last_evaluation(instance, key, partition)
    shown = last.metadata if last else {}
    named, version = (shown[name].value if name in shown else None for name in (STORE_ID, "version"))
    return version if named == store.id and isinstance(version, int) else 0
