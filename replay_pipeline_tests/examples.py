"""Finds and follows the examples in a page of the docs.

An example is a `##` section that has the comment `<!-- example -->`, or a whole page that has it before its first
`##`. It runs in a fresh folder, and its fenced blocks take effect in order:

- One with a title (```toml title="replay.toml") is written to that file.
- In a ```console block, each `$ ` line is run by bash, and must exit with 0 or as a trailing `# exits N` says. A
  backslash continues it, and `cd` and `export` carry over. The other lines must appear in the block's output, in
  order, as whole values: `50` is not found in `150`, `-50` or `50.5`. Runs of white space count as one space, and
  `...` stands for anything, also for the rest of a value that it touches.
- A ```python run block is executed.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

from replay_pipeline_tests import fork_server

MARK = re.compile(r"^<!-- example -->", re.MULTILINE)
BLOCK = re.compile(r"^( *)(`{3,})([^\n]*)\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
VALUE_START = r"(?<!\S)"
VALUE_END = r"(?=[.,:;]?(?!\S))"


def examples(page):
    """The title and text of each example."""
    prose = BLOCK.sub(lambda block: " " * len(block[0]), page)
    starts = [heading.start() for heading in re.finditer("^## ", prose, re.MULTILINE)]
    bounds = [*starts, len(page)]
    if MARK.search(prose, 0, bounds[0]):
        return [("page", page)]
    sections = [
        page[start:end] for start, end in zip(starts, bounds[1:], strict=True) if MARK.search(prose, start, end)
    ]
    return [(re.sub(r"\W+", "-", section.partition("\n")[0]).strip("-"), section) for section in sections]


class Shell:
    def __init__(self, scratch):
        self.root = self.folder = scratch / "example"
        self.root.mkdir()
        self._state = scratch / "environment"
        programs = f"{Path(fork_server.command()).parent}:{Path(sys.executable).parent}"
        self._environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}

    def follow(self, example):
        for block in BLOCK.finditer(example):
            info, body = block[3], textwrap.dedent(block[4])
            if title := re.search(r'title="([^"]+)"', info):
                (self.root / title[1]).parent.mkdir(parents=True, exist_ok=True)
                (self.root / title[1]).write_text(body, encoding="utf-8")
            if info.split()[:1] == ["console"]:
                expect(COMMAND.sub("", body), "".join(map(self.run, COMMAND.findall(body))))
            elif info.split()[:1] == ["python"] and "run" in info.split():
                self.run(shlex.join([sys.executable, "-c", body]) + " # exits 0")

    def run(self, command):
        keep_state = shlex.quote(f"env -0 > {shlex.quote(str(self._state))}")
        done = subprocess.run(
            ["bash", "-c", f"trap {keep_state} EXIT\n{command}"],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=600,
        )
        stated = re.search(r"# exits (\d+)\s*\Z", command)
        assert done.returncode == (int(stated[1]) if stated else 0), f"$ {command}\n{done.stdout}"
        self._environment = dict(entry.split("=", 1) for entry in self._state.read_text().split("\0") if entry)
        self.folder = self._environment["PWD"]
        return done.stdout


def expect(lines, output):
    text, position = " ".join(output.split()), 0
    for line in lines.splitlines():
        parts = f" {line} ".split("...")
        for part in filter(str.strip, parts):
            start = VALUE_START if part[0].isspace() else ""
            end = VALUE_END if part[-1].isspace() else ""
            found = re.compile(start + re.escape(" ".join(part.split())) + end).search(text, position)
            assert found, f"{line!r} is missing, or out of order, in:\n{output}"
            position = found.end()
