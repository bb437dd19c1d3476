import pytest

from replay_pipeline_tests import fork_server
from replay_pipeline_tests.support import DBT

needs_dbt = pytest.mark.skipif(not DBT.exists(), reason="dbt is missing; `make test` installs it")


def counting_dbt(folder):
    """dbt, through a script that leaves a line in `calls` for each run, and fails at once beside a file `refuse`."""
    script = f"""#!/bin/sh
        here=$(dirname "$0")/..
        echo "$1 $DO_NOT_TRACK" >> "$here/calls"
        test ! -e "$here/refuse" && exec {fork_server.command("dbt")} "$@"
    """
    folder.write("bin/dbt", script).chmod(0o755)


def calls(folder):
    return (folder.root / "calls").read_text().splitlines()
