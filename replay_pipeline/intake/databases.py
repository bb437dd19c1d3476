"""A database query's result as a delivery."""

from replay_pipeline.intake.arrivals import Arrival
from replay_pipeline.project.loading import Config


def database_arrival(config: Config, name: str, available_at: object) -> Arrival:
    raise NotImplementedError
