from replay_pipeline_tests.intake.databases import database, postgres, sqlite

__all__ = ["database", "postgres", "sqlite"]
