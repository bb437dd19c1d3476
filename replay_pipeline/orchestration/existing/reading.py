"""Read one partition of an asset. A run over a range reads them one by one, so it sees what single runs would."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import dagster as dg
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.errors import BuildError
from replay_pipeline.orchestration import internals

Read = Callable[..., object]
_ROW_COUNTS = ("dagster/partition_row_count", "dagster/row_count", "row_count")
_USE_READ = "Give rerun_checks a `read` that returns the partition's rows, or leave this asset out."


class ReadContext:
    """What `read` gets: the check's context, as if the run were of one asset and one partition."""

    def __init__(self, context: dg.AssetCheckExecutionContext, spec: dg.AssetCheckSpec, partition: str | None) -> None:
        self._context = context
        self._partitions: Any = spec.partitions_def
        self._partition = partition
        self.asset_key = spec.asset_key
        self.has_partition_key = partition is not None
        self.has_partition_key_range = False

    @property
    def partition_key(self) -> str:
        if self._partition is None:
            raise BuildError("`read` asked for its partition, and it has none.", "Look at context.has_partition_key.")
        return self._partition

    @property
    def multi_partition_key(self) -> str:
        return self.partition_key

    @property
    def partition_keys(self) -> list[str]:
        return [self.partition_key]

    @property
    def partition_key_range(self) -> dg.PartitionKeyRange:
        return dg.PartitionKeyRange(self.partition_key, self.partition_key)

    @property
    def partition_time_window(self) -> dg.TimeWindow:
        key = self.partition_key
        window: dg.TimeWindow = self._partitions.time_window_for_partition_key(key)
        return window

    def __getattr__(self, name: str) -> Any:
        if hasattr(ReadContext, name):  # the property above failed, and the run's own would cover the whole range
            raise AttributeError(f"this asset's partitions have no {name}")
        return getattr(self._context, name)


def resource_parameters(read: Read) -> list[str]:
    """Each parameter after the context names a resource, unless it has a default."""
    _, *rest = inspect.signature(read).parameters.values()
    named = (each for each in rest if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
    return [each.name for each in named if each.default is each.empty]


def value_of(
    context: dg.AssetCheckExecutionContext,
    spec: dg.AssetCheckSpec,
    partition: str | None,
    read: Read | None,
    kind: dg.DagsterType,
    built: dg.EventLogRecord | None,
) -> object:
    """`kind` is the type of the asset's output, and `built` its materialization. Raises BuildError."""
    try:
        if not read:
            return _load_input(context, spec, partition, kind)
        resources = {name: getattr(context.resources, name) for name in resource_parameters(read)}
        return read(ReadContext(context, spec, partition), **resources)
    except BuildError:
        raise
    except Exception as error:
        if not read and _never_written(error, built):
            return pa.table({})
        context.log.exception(f"{spec.asset_key.to_user_string()} could not be read.")
        problem = f"{'`read`' if read else 'its IO manager'} raised {type(error).__name__}: {error}"
        raise BuildError(problem, "The run's log has the traceback." if read else _USE_READ) from error


def is_lost_with_its_run(context: dg.AssetCheckExecutionContext, key: dg.AssetKey) -> bool:
    """Whether the asset's IO manager keeps values in memory, and this run has not made one."""
    step = context.get_step_execution_context()
    asset = step.job_def.asset_layer.get(key)
    return not asset.is_executable and isinstance(
        getattr(step.resources, asset.io_manager_key, None), dg.InMemoryIOManager
    )


def _never_written(error: Exception, built: dg.EventLogRecord | None) -> bool:
    """dagster-duckdb creates no table for an empty frame. But if the materialization had rows, the table was lost."""
    if not (isinstance(error, duck.CatalogException) and re.search("Table with name .* does not exist", str(error))):
        return False
    recorded = built.asset_materialization.metadata if built and built.asset_materialization else {}
    return not any(recorded[name].value for name in _ROW_COUNTS if name in recorded)


def _load_input(
    context: dg.AssetCheckExecutionContext, spec: dg.AssetCheckSpec, partition: str | None, kind: dg.DagsterType
) -> object:
    """Load it as a downstream asset would. The input gets the asset's own type, which selects the type handler."""
    if kind.is_nothing:
        raise BuildError("it gives its IO manager no value.", _USE_READ)
    if problem := internals.unavailable("io_manager"):
        raise BuildError(problem, _USE_READ)
    from replay_pipeline.orchestration.internals.io_manager import build_resources_for_manager

    step = context.get_step_execution_context()
    asset = step.job_def.asset_layer.get(spec.asset_key)
    manager = getattr(step.resources, asset.io_manager_key)
    if isinstance(manager, dg.InMemoryIOManager) and partition is not None and len(context.partition_keys) > 1:
        raise BuildError("its IO manager holds one value for the whole range.", _USE_READ)
    subset = None
    if spec.partitions_def and partition is not None:
        subset = spec.partitions_def.empty_subset().with_partition_keys([partition])
    shared: dict[str, Any] = {
        "job_name": step.job_name,
        "asset_key": spec.asset_key,
        "dagster_type": kind,
        "partition_key": partition,
        "asset_partitions_def": spec.partitions_def,
        "asset_partitions_subset": subset,
        "log_manager": context.log,
        "resource_config": step.resolved_run_config.resources[asset.io_manager_key].config,
        "resources": build_resources_for_manager(asset.io_manager_key, step),
    }
    (given,) = step.step.step_inputs
    origin: dict[str, Any] = {"step_key": "none", "name": spec.asset_key.path[-1], "run_id": step.run_id}
    for output in map(step.get_output_context, given.get_step_output_handle_dependencies()):
        if output.has_asset_key and output.asset_key == spec.asset_key:
            origin = {name: getattr(output, name) for name in (*origin, "config", "op_def")}
    upstream = dg.OutputContext(
        definition_metadata=asset.metadata, asset_spec=asset.to_asset_spec(), **origin, **shared
    )
    value = manager.load_input(
        dg.InputContext(
            name=given.name,
            op_def=step.op_def,
            upstream_output=upstream,
            step_context=step,
            instance=context.instance,
            **shared,
        )
    )
    return value[partition] if isinstance(value, dict) and [*value] == [partition] else value
