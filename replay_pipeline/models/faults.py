"""Tell when several models have one fault, such as a missing macro, so that it is said once."""

import re
from collections.abc import Mapping


def gist(name: str, error: str) -> str:
    """A model's error, without the parts that only say which model it is.

    >>> gist("sales", "models/sales.sql, line 2, column 8: Error in model sales (sales.sql): no macro cents")
    ': Error in : no macro cents'
    """
    own = re.escape(name)
    file = rf"(?<!\S)(\S*[/(])?{own}\.(sql|py)(, line \d+(, column \d+)?)?"
    return re.sub(rf"\b(model|snapshot|test) {own} \([^)\n]*\)|{file}|^\S+\.ya?ml(?=:)|Write a stand-in,.*", "", error)


def alike(errors: Mapping[str, str]) -> list[list[str]]:
    """The models of each error."""
    found: dict[str, list[str]] = {}
    for name, error in errors.items():
        found.setdefault(gist(name, error), []).append(name)
    return [*found.values()]
