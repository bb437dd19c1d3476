# /// script
# requires-python = ">=3.11"
# dependencies = ["feast[duckdb]==0.68.0", "duckdb==2.0.1", "ibis-framework==12.0.0"]
# ///
"""The join benchmark in Feast: with_feast.py DIR.

Measured as a whole process, from no state: register one feature view over DIR/log.parquet, join DIR/decisions.parquet
to it in the DuckDB offline store, with only the versions available at each decision, and write DIR/peer/joined.parquet.
"""

import os
import shutil
import sys
from pathlib import Path


def join(folder: Path, peer: Path) -> None:
    # The pinned release reports no usage; this is the switch of the releases that did.
    os.environ["FEAST_USAGE"] = "False"
    import pandas as pd
    import pyarrow.parquet as pq
    from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
    from feast.data_format import ParquetFormat
    from feast.types import Float64, Int64, String

    peer.mkdir()
    config = RepoConfig(
        project="bench",
        provider="local",
        repo_path=peer,
        registry=str(peer / "registry.db"),
        offline_store={"type": "duckdb"},
        online_store={"type": "sqlite", "path": str(peer / "online.db")},
        entity_key_serialization_version=3,
    )
    account = Entity(name="account", value_type=ValueType.INT64)
    types = {"account": Int64, "id": Int64, "revision": Int64, "region": String, "amount": Float64}
    payments = FeatureView(
        name="payments",
        entities=[account],
        schema=[Field(name=name, dtype=dtype) for name, dtype in types.items()],
        online=False,
        source=FileSource(
            name="log",
            path=str(folder / "log.parquet"),
            file_format=ParquetFormat(),
            timestamp_field="event_time",
            created_timestamp_column="available_at",
        ),
    )
    store = FeatureStore(repo_path=str(peer), config=config)
    store.apply([account, payments])
    decisions = pd.read_parquet(folder / "decisions.parquet").rename(columns={"decided_at": "event_timestamp"})
    features = [f"payments:{name}" for name in types if name != "account"]
    job = store.get_historical_features(decisions, features, filter_by_created_timestamp=True)
    pq.write_table(job.to_arrow(), peer / "joined.parquet")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    shutil.rmtree(folder / "peer", ignore_errors=True)
    join(folder, folder / "peer")
