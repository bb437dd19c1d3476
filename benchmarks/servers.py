"""The servers that a benchmark needs, on loopback."""

import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

_CLUSTER = """
import sys
from distributed import LocalCluster
loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=int(sys.argv[1]), threads_per_worker=1, **loopback) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


@contextmanager
def bucket() -> Iterator[str]:
    """A new bucket's URL, on the server that .ci/with-minio started. The environment leads to it from then on."""
    if "REPLAY_TEST_S3" not in os.environ:
        sys.exit("This benchmark needs MinIO: run it as `.ci/with-minio make bench`.")
    server, name = urlsplit(os.environ["REPLAY_TEST_S3"]), f"bench-{uuid.uuid4().hex}"
    for variable in [each for each in os.environ if each.startswith("AWS_")]:
        del os.environ[variable]
    endpoint = f"http://{server.hostname}:{server.port}"
    os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_ACCESS_KEY_ID=server.username or "", AWS_SECRET_ACCESS_KEY=server.password or "")
    create = f"S3FileSystem(endpoint_override={endpoint!r}, allow_bucket_creation=True).create_dir({name!r})"
    subprocess.run([sys.executable, "-c", f"from pyarrow.fs import S3FileSystem; {create}"], check=True)
    yield f"s3://{name}"


@contextmanager
def dask(workers: int) -> Iterator[str]:
    """The address of a scheduler with this many worker processes, of one thread each."""
    command = [sys.executable, "-c", _CLUSTER, str(workers)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        yield process.stdout.readline().strip()
