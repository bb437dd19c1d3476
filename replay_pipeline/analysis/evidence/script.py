"""check.py as one file that needs only DuckDB: what it imports from this package is copied to its end."""

import re
from importlib import resources

_IMPORT = re.compile(r"^from replay_pipeline\.([\w.]+) import .*\n", re.MULTILINE)
_START = 'if __name__ == "__main__":'
_HEADING = "# The rest is copied from replay-pipeline: how a digest is made, and how a $name gets its value.\n\n"


def standalone_script() -> str:
    script = _source("analysis.evidence.check")
    copied = "\n\n".join(map(_source, _IMPORT.findall(script)))
    return _IMPORT.sub("", script).replace(_START, f"{_HEADING}{copied}\n\n{_START}")


def _source(module: str) -> str:
    return resources.files("replay_pipeline").joinpath(f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
