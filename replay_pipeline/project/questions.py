"""What `replay init` could not prove: how a question is written into `replay.toml`, and when it is still open.

A source lists its questions in the setting `questions`, each by the name of the setting that answers it. The wording
and the candidates are in a comment, so that an answer is one line with its `#` removed.
"""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

UNKNOWN = "?"  # in the place of a type
_WIDTH = 116
# The answers that leave a question with nothing to decide.
_SETTLED_BY: dict[str, dict[str, list[Any]]] = {
    "retracted": {"key": [[]]},
    "revision": {"key": [[]], "kind": ["dump"]},
    "parts": {"kind": ["log"]},
}


class Answer(NamedTuple):
    settings: dict[str, Any]
    evidence: str


@dataclass(frozen=True)
class Question:
    """`about` names the setting that answers it, or several, as in `query or keep_totals`."""

    about: str
    text: str
    answers: Sequence[Answer]

    def lines(self) -> list[str]:
        lines = comment(f"Question ({self.about}): {self.text}")
        for settings, evidence in self.answers:
            first, *others = (f"# {name} = {as_toml(value)}" for name, value in settings.items())
            lines += [f"{first}  # {_printable(evidence)}", *(f"{each}  # with the line above" for each in others)]
        return lines


def open_questions(document: Mapping[str, Any], text: str) -> Iterator[tuple[str, str, str]]:
    """Each one's source, what it is about, and its comment in the project file's `text`."""
    sources = document.get("sources")
    for name, source in sources.items() if isinstance(sources, dict) else ():
        listed = source.get("questions") if isinstance(source, dict) else None
        for about in listed if isinstance(listed, list) else [listed]:
            if isinstance(about, str) and not _is_answered(about, source):
                own = text.partition(f"[sources.{name}]")[2].partition("\n[")[0]
                found = re.search(rf"^# Question \({re.escape(about)}\): (.*(\n#.*)*)", own, re.MULTILINE)
                yield name, about, _for_terminal(found[1]) if found else "it is not set."
        columns = source.get("columns") if isinstance(source, dict) else None
        if untyped := [each for each in columns if columns[each] == UNKNOWN] if isinstance(columns, dict) else []:
            yield (
                name,
                "columns",
                f'Which type has {", ".join(untyped)} in the warehouse? Write it in the place of "?".',
            )


def _is_answered(about: str, source: Mapping[str, Any]) -> bool:
    if any(setting in source for setting in about.split(" or ")):
        return True
    return any(source.get(setting) in values for setting, values in _SETTLED_BY.get(about, {}).items())


def _for_terminal(written: str) -> str:
    return written.replace("\n#   ", " ").replace("\n# ", "\n    ")


def comment(text: str) -> list[str]:
    """Further lines are indented, which tells them from settings that are commented out."""
    return textwrap.wrap(
        _printable(text),
        _WIDTH,
        initial_indent="# ",
        subsequent_indent="#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def as_toml(value: object) -> str:
    r"""A value on one line.

    >>> print(as_toml({"net cost": ['"net"\n'], "n": False}))
    { "net cost" = ["\"net\"\n"], n = false }
    """
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{toml_key(key)} = {as_toml(each)}' for key, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else as_toml(name)
