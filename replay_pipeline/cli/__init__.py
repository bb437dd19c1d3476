"""The `replay` command: arguments and printing. Each command imports what it needs when it runs, so --help is quick."""

import gc
import os
import signal
import sys

from replay_pipeline.cli import analysis, edits, intake, maintenance, publish, queries, repair, setup, statistics
from replay_pipeline.cli.app import build_app
from replay_pipeline.cli.evidence import evidence
from replay_pipeline.cli.terminal import print_stderr
from replay_pipeline.errors import ReplayError, StoreError

app = build_app(
    {
        "Set up": setup.COMMANDS,
        "Take data in": intake.COMMANDS,
        "Publish and rerun": publish.COMMANDS,
        "Try an edit": edits.COMMANDS,
        "Ask what was known": queries.COMMANDS,
        "Explain and repair": [*repair.COMMANDS, evidence],
        "Delete": maintenance.COMMANDS,
        "Analyse": [*analysis.COMMANDS, *statistics.COMMANDS],
    }
)


def main() -> None:
    # Imports and records make many objects that all stay alive; searching them for cycles so often is time lost.
    gc.set_threshold(200_000)
    # Once NumPy is loaded, its idle threads would spin for a tenth of a second. This makes that 2**20 cycles.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="replay")
    except ReplayError as error:
        print_stderr(str(error))
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        print_stderr(
            f"{error}.\nNothing is half stored. Check the permissions and free space, then run the command again."
        )
        sys.exit(StoreError.exit_status)
    finally:
        gc.freeze()  # nor need they be searched at exit
