"""Small phrases that messages share."""

from collections.abc import Sequence


def listing(items: Sequence[str], most: int = 6) -> str:
    """
    >>> listing(list("abcdefghij"), most=4)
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
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def short(digest: str | None) -> str:
    """Enough of a digest to tell it from another."""
    return (digest or "")[:15]
