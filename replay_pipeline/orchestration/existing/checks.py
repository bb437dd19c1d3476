"""The check `reproducible`, as a step of its own after each asset."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from replay_pipeline.compute.graph import REPRODUCIBLE
from replay_pipeline.compute.sandbox import open_sandbox
from replay_pipeline.errors import BuildError, UsageError
from replay_pipeline.orchestration.events import last_evaluation, target
from replay_pipeline.orchestration.existing import options
from replay_pipeline.orchestration.existing.evaluations import evaluation
from replay_pipeline.orchestration.existing.options import Asset, Names, PerAsset
from replay_pipeline.orchestration.existing.reading import Read, resource_parameters, value_of
from replay_pipeline.orchestration.existing.store_location import StoreLocation
from replay_pipeline.orchestration.internals import CODE_VERSION_TAG, disable_dagster_warnings, resolve_dagster_type
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.runs.baselines import Comparison, Seen, Subject, check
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

    `store` is a lasting folder or an s3:// URL. `read(context)` returns a partition's rows, in place of the IO manager.
    `key` names the columns that pair rows in a diff, and `ignore` those that are not compared. Each of these three may
    be a mapping by asset. `replaces` is the id of a store that is given up on purpose.
    """
    found, place = options.by_key(assets), StoreLocation(os.fspath(store), replaces)
    subjects, readers = options.subjects([*found], key, ignore), options.readers([*found], read)
    with disable_dagster_warnings():  # checks per partition are a preview feature
        return [_definition(name, asset, place, subjects[name], readers[name]) for name, asset in found.items()]


def _definition(
    key: dg.AssetKey, asset: Asset, place: StoreLocation, subject: Subject, read: Read | None
) -> dg.AssetChecksDefinition:
    own = asset if isinstance(asset, dg.AssetsDefinition) and asset.is_executable else None
    spec = dg.AssetCheckSpec(
        REPRODUCIBLE,
        asset=key,
        description="The partition has the rows that it was first seen with, or that were accepted since.",
        partitions_def=(asset.get_asset_spec(key) if isinstance(asset, dg.AssetsDefinition) else asset).partitions_def,
    )
    kind = resolve_dagster_type(Any)
    resources = set(resource_parameters(read) if read else ())
    if own:
        kind = own.node_def.output_def_named(own.get_output_name_for_asset_key(key)).dagster_type
        resources |= {name for op in own.node_def.iterate_op_defs() for name in op.required_resource_keys if read}

    def reproducible(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        with place.opened(context.instance, spec.key) as store, open_sandbox("UTC") as sandbox:
            partitions = _partitions(context, spec)
            store.ensure()
            for partition in partitions:
                built = _materialization(context.instance, key, partition)
                version = _version(context.instance, spec.key, partition, store)
                try:
                    value = value_of(context, spec, partition, read, kind, built)
                    seen = Seen(partition, value, _code_version(built), version, built=bool(built) or not own)
                    comparison = check(store, sandbox, subject, seen)
                except BuildError as error:
                    comparison = Comparison("failed", error=f"{key.to_user_string()}: {error}")
                comparison.version = comparison.version or version or None
                yield evaluation(spec.key, partition, target(built), store, comparison, place.accept_job)
        yield dg.Output(None, spec.get_python_identifier())

    return dg.multi_asset_check(
        name=spec.get_python_identifier(),
        specs=[spec],
        required_resource_keys=resources,
        resource_defs=own.resource_defs if own else None,
    )(reproducible)


def _partitions(context: dg.AssetCheckExecutionContext, spec: dg.AssetCheckSpec) -> list[str | None]:
    if spec.partitions_def is None:
        return [None]
    if not (context.has_partition_key or context.has_partition_key_range):
        raise UsageError("The run names no partition.", "Choose a partition or a range of them, and launch it again.")
    return [*context.partition_keys]


def _materialization(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=None if partition is None else [partition])
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def _code_version(record: dg.EventLogRecord | None) -> str | None:
    """That of the code which made the rows, and not today's. For an asset without one, Dagster puts the run's id."""
    if not (record and record.asset_materialization):
        return None
    version = (record.asset_materialization.tags or {}).get(CODE_VERSION_TAG)
    return None if version == record.run_id else version


def _version(instance: dg.DagsterInstance, key: dg.AssetCheckKey, partition: str | None, store: Store) -> int:
    """The version that Dagster last heard of from this store."""
    event = last_evaluation(instance, key, partition)
    told = event.asset_check_evaluation.metadata if event and event.asset_check_evaluation else {}
    named, version = (told[name].value if name in told else None for name in (STORE_ID, "version"))
    return version if named == store.id and isinstance(version, int) else 0
