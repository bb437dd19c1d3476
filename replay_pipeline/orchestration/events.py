"""An event that is about to be stored. Dagster's own objects take longer to make than a row takes to store."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

import dagster as dg

from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.pages import Item, Page
from replay_pipeline.orchestration.shown import Target

Kind = Literal["materialization", "observation", "check"]


class Event(NamedTuple):
    kind: Kind
    asset: dg.AssetKey
    check: str
    passed: bool
    is_warning: bool
    partition: str | None
    description: str | None
    metadata: Metadata
    tags: Mapping[str, str]
    target: Target | None

    @classmethod
    def of(cls, kind: Kind, page: Page, item: Item, check: str = "", target: Target | None = None) -> Self:
        known = {name: each for name, each in (item.facts | item.details).items() if each is not None}
        fixed = kind, page.asset, check, item.passed, item.is_warning
        return cls(*fixed, page.partition, item.description, known, item.tags, target)

    @property
    def shape(self) -> tuple[object, ...]:
        """Events of one shape differ only in their values."""
        absent = self.description is None, self.target is None
        return (*self[:5], *absent, *self.metadata, *map(type, self.metadata.values()), *self.tags)

    def for_dagster(self) -> dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation:
        from replay_pipeline.orchestration.internals.check_records import AssetCheckEvaluationTargetMaterializationData

        if self.kind != "check":
            make = dg.AssetMaterialization if self.kind == "materialization" else dg.AssetObservation
            return make(self.asset, self.description, self.metadata, self.partition, self.tags)
        return dg.AssetCheckEvaluation(
            self.asset,
            self.check,
            self.passed,
            self.metadata,
            AssetCheckEvaluationTargetMaterializationData(**self.target._asdict()) if self.target else None,
            dg.AssetCheckSeverity.WARN if self.is_warning else dg.AssetCheckSeverity.ERROR,
            self.description,
            blocking=False,
            partition=self.partition,
        )
