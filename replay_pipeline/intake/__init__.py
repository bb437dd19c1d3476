"""Ingestion: from files, databases and git to commits in a source's history.

`ingest.py` runs the steps: list the deliveries (`pending.py`), read each (`reading/`), validate it (`validation.py`),
compare it with the history (`logs.py` or `dumps.py`), check what it changes (`backdating.py`), and commit.
"""
