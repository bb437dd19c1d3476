"""A dbt project's models, seeds and tests as plain SQL. The real dbt compiles them, whenever its files change."""

from replay_pipeline.models.dbt.cache import compiled
from replay_pipeline.models.dbt.result import About, DbtModel, DbtProject, DbtTest, stand_in_remedy

__all__ = ["About", "DbtModel", "DbtProject", "DbtTest", "compiled", "stand_in_remedy"]
