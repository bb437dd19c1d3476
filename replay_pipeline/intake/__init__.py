"""Ingestion: from files, databases, git and Delta tables to commits in a source's history.

`ingest.py` runs the steps: list the deliveries (`pending.py`), read each (`reading/`), validate it (`validation.py`),
compare it with the history (`planning.py`), check what it changes (`backdating.py`), and commit (`committing.py`).
"""
