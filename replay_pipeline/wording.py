"""Formats for the lists, counts and figures in messages."""

import html
import re
from collections.abc import Sequence


def format_list(items: Sequence[str], most: int = 6) -> str:
    """
    >>> format_list(list("abcdefghij"), most=4)
    'a, b, c, ..., j (10 in all)'
    """
    if len(items) <= most:
        return ", ".join(items)
    return f"{', '.join(items[: most - 1])}, ..., {items[-1]} ({len(items):,} in all)"


def count(number: int, noun: str) -> str:
    """
    >>> count(1, "row"), count(2000, "delivery")
    ('1 row', '2,000 deliveries')
    """
    plural = f"{noun[:-1]}ies" if noun.endswith(("ry", "ty")) else f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def short_digest(digest: str | None) -> str:
    """The start of a digest: enough to tell it from another."""
    return (digest or "")[:15]


def roughly(seconds: float) -> str:
    """
    >>> roughly(45), roughly(5400), roughly(-4.26 * 86400), roughly(400.2 * 86400)
    ('45s', '90m', '-4.3d', '400d')
    """
    units = (("d", 86400, 2), ("h", 3600, 2), ("m", 60, 1))
    unit, size = next(((unit, size) for unit, size, least in units if abs(seconds) >= least * size), ("s", 1))
    return f"{round(seconds / size, 1 if abs(seconds) < 10 * size else 0):,.10g}{unit}"


def figure(value: float) -> str:
    """
    >>> figure(12345.6), figure(0.012345), figure(5.0)
    ('12,346', '0.0123', '5')
    """
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def percent(share: float) -> str:
    """Never rounded to 0% or 100%.

    >>> percent(0.9999), percent(1), percent(0.0432), percent(0.00001), percent(25)
    ('>99.9%', '100%', '4.3%', '<0.1%', '2,500%')
    """
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.001 else ">99.9%"
    return (figure(share * 100) if share > 1 else f"{share * 100:.1f}".removesuffix(".0")) + "%"


def markdown_text(text: str) -> str:
    r"""Text as one line of Markdown that marks up nothing, and that neither links nor mentions anyone.

    >>> print(markdown_text("![x](y) <b>\n_a_b | @me"))
    \!\[x\](y) &lt;b&gt; \_a_b \| @&#8203;me
    """
    plain = html.escape(re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text), quote=False)
    escaped = re.sub(r"[\\`*\[\]!#|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)
    return re.sub(r"@|#|:(?=//)|www(?=\.)", r"\g<0>&#8203;", escaped)
