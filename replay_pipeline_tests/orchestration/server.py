"""`replay ui` as a process, and the requests that its buttons send."""

import json
import os
import signal
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

from replay_pipeline_tests.orchestration.helpers import PATIENCE_SECONDS, wait_for
from replay_pipeline_tests.support import REPLAY

REPOSITORY = {"repositoryLocationName": "definitions.py", "repositoryName": "__repository__"}
_ERROR = "__typename ... on PythonError { message stack }"
_RUN = _ERROR + " ... on LaunchRunSuccess { run { id } }"


class Server:
    def __init__(self, root):
        self._root = root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.address = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        try:
            self._process.send_signal(signal.SIGINT)
            assert self._process.wait(PATIENCE_SECONDS) == 0
            assert not self._is_listening()
        finally:
            self.kill()

    def start(self, project=None):
        """As a shell starts a background job, with SIGINT ignored; that signal must stop it all the same.

        `project` is another folder to serve, with the same run history.
        """
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", REPLAY, "ui", "--port", str(self._port)]
        environment = os.environ | {
            "DAGSTER_GRPC_TIMEOUT_SECONDS": str(PATIENCE_SECONDS),
            "DAGSTER_HOME": str(self._root / ".dagster") if project else "",
            "PYTHONPATH": os.pathsep.join(map(str, [Path(__file__).with_name("quicker"), Path(__file__).parents[2]])),
            "PYTHONDONTWRITEBYTECODE": "",
            "REPLAY_PROJECT": "",
            "REPLAY_AUTHOR": "",
        }
        environment = {name: value for name, value in environment.items() if value}
        self._process = subprocess.Popen(command, cwd=project or self._root, env=environment, start_new_session=True)
        try:
            wait_for(lambda: self._is_listening() or self._process.poll() is not None)
            assert self._process.poll() is None
        except BaseException:
            self.kill()
            raise

    def kill(self):
        """With its runs, as a power cut would."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        wait_for(lambda: not self._is_listening())

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.address}/graphql", body, {"Content-Type": "application/json"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE_SECONDS) as response:
            (answer,) = json.load(response)["data"].values()
        assert "Error" not in answer.get("__typename", ""), answer
        return answer

    def launch(self, job, config=None, tags=None, assets=(), checks=()):
        selection = {"assetSelection": [{"path": each.path} for each in assets]} if assets or checks else {}
        if checks:
            selection["assetCheckSelection"] = [{"assetKey": {"path": key.path}, "name": name} for key, name in checks]
        parameters = {
            "selector": {**REPOSITORY, "jobName": job, **selection},
            "runConfigData": config or {},
            "executionMetadata": {"tags": [{"key": name, "value": value} for name, value in (tags or {}).items()]},
        }
        query = "mutation($p: ExecutionParams!) { launchRun(executionParams: $p) { " + _RUN + " } }"
        return self.ask(query, p=parameters)["run"]["id"]

    def reexecute(self, run, strategy):
        query = "mutation($p: ReexecutionParams) { launchRunReexecution(reexecutionParams: $p) { " + _RUN + " } }"
        return self.ask(query, p={"parentRunId": run, "strategy": strategy})["run"]["id"]

    def cancel(self, run):
        self.ask("mutation($id: String!) { terminateRun(runId: $id) { " + _ERROR + " } }", id=run)

    def delete(self, run):
        self.ask("mutation($id: String!) { deleteRun(runId: $id) { " + _ERROR + " } }", id=run)

    def wipe(self, asset):
        query = (
            "mutation($p: [PartitionsByAssetSelector!]!) { wipeAssets(assetPartitionRanges: $p) { " + _ERROR + " } }"
        )
        self.ask(query, p=[{"assetKey": {"path": asset.path}}])

    def reload(self):
        self.ask('mutation { reloadRepositoryLocation(repositoryLocationName: "definitions.py") { ' + _ERROR + " } }")

    def backfill(self, days, *, assets=(), job=None):
        chosen = {"assetSelection": [{"path": each.path} for each in assets]}
        if job:
            chosen = {"selector": {"partitionSetName": f"{job}_partition_set", "repositorySelector": REPOSITORY}}
        fields = _ERROR + " ... on LaunchBackfillSuccess { backfillId }"
        query = "mutation($p: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $p) { " + fields + " } }"
        return self.ask(query, p={"partitionNames": days, **chosen})["backfillId"]

    def run_status(self, run):
        return self.ask("query($id: ID!) { runOrError(runId: $id) { ... on Run { status } } }", id=run)["status"]

    def finished(self, run):
        wait_for(lambda: self.run_status(run) in ("SUCCESS", "FAILURE", "CANCELED"))
        return self.run_status(run)

    def backfilled(self, backfill):
        query = (
            "query($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"
        )
        wait_for(lambda: self.ask(query, id=backfill)["status"] != "REQUESTED")
        return self.ask(query, id=backfill)["status"]

    def partitions(self, asset):
        """How many the asset's page counts as materialized, and as failed."""
        fields = "... on AssetNode { partitionStats { numMaterialized numFailed } }"
        query = "query($key: AssetKeyInput!) { assetNodeOrError(assetKey: $key) { " + fields + " } }"
        return tuple(self.ask(query, key={"path": asset.path})["partitionStats"].values())

    def check_statuses(self, asset):
        """What the asset's page shows for each of its checks."""
        fields = "... on AssetChecks { checks { executionForLatestMaterialization { status } } }"
        fields = "... on AssetNode { assetChecksOrError { " + fields + " } }"
        query = "query($key: AssetKeyInput!) { assetNodeOrError(assetKey: $key) { " + fields + " } }"
        checks = self.ask(query, key={"path": asset.path})["assetChecksOrError"]["checks"]
        return [each["executionForLatestMaterialization"]["status"] for each in checks]

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
