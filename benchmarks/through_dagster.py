"""What Dagster adds to a backfill: through the command, on PostgreSQL, and from the UI."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness import python
from timing import Contender, replay

THROUGH_DAGSTER = ("backfill", "--no-ingest")
_ASSETS = "{ assetNodes { assetKey { path } isPartitioned partitionKeys } }"
_SHOWN = """query($key: AssetKeyInput!) {
    assetNodeOrError(assetKey: $key) { ... on AssetNode { partitionStats { numMaterialized } } } }"""
_BACKFILL = "mutation($p: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $p) { __typename } }"


def print_cost(through: Contender, direct: Contender, results: int) -> None:
    """`results` is the number of assets times that of partitions. The last run of the folder must be `through`."""
    home = through.folder / ".dagster"
    size = sum(file.stat().st_size for file in home.rglob("*") if file.is_file())
    added = 1e3 * (through.seconds - direct.seconds) / results
    print(
        f"  Dagster adds {added:.1f} ms and {size / results / 1e3:.1f} kB for each of {results:,} assets and partitions"
    )


def on_postgres(folder: Path, fresh: Callable[[], None]) -> list[Contender]:
    """With Dagster's storage on the server that .ci/with-postgres started, if it did."""
    if not (server := os.environ.get("REPLAY_TEST_POSTGRES")):
        return []
    (home := folder / "postgres-home").mkdir()

    def prepare() -> None:
        fresh()
        name = f"bench_{uuid.uuid4().hex}"
        connect = f"import psycopg2; db = psycopg2.connect({server!r}); db.autocommit = True"
        python(folder, f"{connect}; db.cursor().execute('CREATE DATABASE {name}')")
        storage = {"postgres": {"postgres_url": f"{server.rpartition('/')[0]}/{name}"}}
        (home / "dagster.yaml").write_text(json.dumps({"storage": storage}))

    return [
        Contender(
            "through Dagster on PostgreSQL", folder, ["env", f"DAGSTER_HOME={home}", *replay(*THROUGH_DAGSTER)], prepare
        )
    ]


def from_the_ui(folder: Path) -> float:
    """The seconds from "Materialize all" until every asset's page counts all partitions. The server is running."""
    with _served(folder) as ask:
        assets = ask(_ASSETS)
        partitioned = [each for each in assets if each["isPartitioned"]]
        keys, started = partitioned[0]["partitionKeys"], time.perf_counter()
        ask(_BACKFILL, p={"assetSelection": [each["assetKey"] for each in assets], "partitionNames": keys})
        for each in partitioned:
            while ask(_SHOWN, key=each["assetKey"])["partitionStats"]["numMaterialized"] < len(keys):
                if time.perf_counter() - started > 600:
                    sys.exit("The backfill has not finished.")
                time.sleep(0.5)
        return time.perf_counter() - started


@contextmanager
def _served(folder: Path) -> Iterator[Callable[..., Any]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(query: str, **variables: object) -> Any:
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, {"Content-Type": "application/json"})
        with opener.open(request) as response:
            return next(iter(json.load(response)["data"].values()))

    def is_idle() -> bool:
        with suppress(OSError):
            return (
                ask(_ASSETS)
                and not ask(
                    "{ runsOrError(filter: {statuses: [QUEUED, STARTING, STARTED]}) { ... on Runs { count } } }"
                )["count"]
            )
        return False

    with subprocess.Popen(replay("ui", "--port", str(port)), cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(3):  # the sensor's first run shows the ingest
                time.sleep(5)
                while server.poll() is None and not is_idle():
                    time.sleep(1)
            yield ask
        finally:
            server.send_signal(signal.SIGINT)
