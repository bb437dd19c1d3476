"""Keep a model from ending the process: a run that stops with status 0 would pass for one that found nothing wrong."""

import dis
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_exit = os._exit
# The files that the code of models came from, in this process.
MODEL_CODE: set[str] = set()


class ExitRefused(BaseException):
    """Like SystemExit, it passes a model's `except Exception`."""


@contextmanager
def exits_refused() -> Iterator[None]:
    """Turn `os._exit` into ExitRefused. A child that the code forks ends here, and does not go on with the run."""
    process, refused = os.getpid(), list[ExitRefused]()
    os._exit = partial(_guarded_exit, process, refused)
    status = 0
    try:
        yield
    except BaseException as error:
        code = error.code if isinstance(error, SystemExit) else 1
        status = code if isinstance(code, int) else int(code is not None)
        raise
    finally:
        if os.getpid() != process:
            _exit(status)
        # The model may have left a thread or an atexit function behind.
        os._exit = partial(_guarded_exit, process, None)
        attempts, refused[:] = list(refused), []
    if attempts:  # it was caught, or raised in another thread
        raise attempts[0]


def is_interruption(error: BaseException) -> bool:
    """Whether a signal's handler raised this, as for Ctrl-C or a cancelled Dagster run, and not the model."""
    if isinstance(error, Exception | ExitRefused) or threading.current_thread() is not threading.main_thread():
        return False
    if error.__context__ and is_interruption(error.__context__):
        return True
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return False
    code = last.tb_frame.f_code
    if code.co_filename in MODEL_CODE and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return False
    return code.co_filename.startswith(_PACKAGE) or any("Interrupt" in each.__name__ for each in type(error).__mro__)


def _guarded_exit(process: int, refused: list[ExitRefused] | None, status: int) -> NoReturn:
    """`refused` is None where this function was looked up while no model ran."""
    callers = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe().f_back)]
    if os.getpid() != process or (callers and callers[0].startswith(_PACKAGE)):
        _exit(status)
    if refused is None and MODEL_CODE.isdisjoint(callers):
        _exit(status)
    # A model that took the function when it was imported holds that of an earlier call.
    current = getattr(os._exit, "args", (None, None))[1]
    if current is not None and not MODEL_CODE.isdisjoint(callers):
        current.append(refusal := ExitRefused(f"it called os._exit({status}), which would end the whole run."))
        raise refusal
    os.write(2, b"A Python model ended the process with os._exit. Remove that call, and run the command again.\n")
    _exit(status or 1)
