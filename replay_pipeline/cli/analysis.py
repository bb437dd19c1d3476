"""Commands that analyse models and histories, and publish nothing."""

from replay_pipeline.cli.app import Command

COMMANDS: list[Command] = []
