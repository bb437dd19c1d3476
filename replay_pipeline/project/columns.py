"""The types that a source's columns may be declared with, and how a header is matched to a column."""

import re

from replay_pipeline.errors import suggest

_SQL_TYPES = {
    "text": "VARCHAR",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP WITH TIME ZONE",
    "timestamp_ntz": "TIMESTAMP",
}
DECLARABLE = (*_SQL_TYPES, "decimal(18,2)")
TIME_TYPES = ("date", "timestamp", "timestamp_ntz")

_ELSEWHERE_CALLED = {
    **dict.fromkeys(("string", "str", "varchar"), "text"),
    **dict.fromkeys(("int", "bigint", "int64", "long"), "integer"),
    **dict.fromkeys(("double", "real", "number"), "float"),
    **dict.fromkeys(("datetime", "timestamptz"), "timestamp"),
    "numeric": "decimal(p,s)",
}

# The columns and tables that the product's own SQL puts beside a source's columns.
_OWN_NAMES = """
    about absences after answers arrived at available_at backlog before buffered calendar carried change changed chosen
    columns copies count cutoff decisions delivery differs digested disputed due end entities entity epoch erasure
    event file first first_available first_delivery first_received first_record fixed_order gone hash high index input
    intervals item known_from known_to label lag last leaks life listed lives low netted new nth number old opened
    order original overlaps part partition path place raised received_at record removed result retracted retractions
    revised revisions rounded_up row rows seen series settling start stated_at status step steps stored sums tenant
    then then_life times today today_life total turned until valid_to value version wall_end wanted wide windows winner
    winners
"""
_OWN_NAME = re.compile(rf"_({'|'.join(_OWN_NAMES.split())}|(key|tried|locator)\d+|(change|differs|old):.*)", re.I)


def is_reserved(column: str) -> bool:
    """
    >>> is_reserved("_received_at"), is_reserved("_fivetran_synced")
    (True, False)
    """
    return bool(_OWN_NAME.fullmatch(column))


def decimal_digits(declared: str) -> tuple[int, int] | None:
    """The precision and scale of a decimal type, and None for any other."""
    found = re.fullmatch(r"decimal\((\d+),(\d+)\)", declared)
    return (int(found[1]), int(found[2])) if found else None


def normal_type(declared: str) -> str:
    """
    >>> normal_type("Decimal(10, 2)")
    'decimal(10,2)'
    """
    normal = declared.lower().replace(" ", "")
    if digits := decimal_digits(normal):
        if not (1 <= digits[0] <= 38 and digits[1] <= digits[0]):
            raise ValueError(f"{declared!r} is out of range. In decimal(p,s), p is 1 to 38 and s is at most p.")
    elif normal not in _SQL_TYPES:
        nearest = suggest(_ELSEWHERE_CALLED.get(normal.partition("(")[0], normal), [*_SQL_TYPES, "decimal(p,s)"])
        raise ValueError(f"{declared!r} is not a type. {nearest}")
    return normal


def type_pattern() -> str:
    """What `normal_type` takes, for a JSON Schema, whose patterns have no flag for ignoring case."""
    names = (re.sub("[a-z]", lambda each: f"[{each[0]}{each[0].upper()}]", name) for name in (*_SQL_TYPES, "decimal"))
    return rf"^ *({'|'.join(names)} *\( *\d+ *, *\d+ *\)) *$"


def sql_type(declared: str) -> str:
    return _SQL_TYPES.get(declared) or declared.upper()


def is_number(declared: str) -> bool:
    return declared.startswith(("integer", "float", "decimal"))


def holds_all(wider: str, narrower: str) -> bool:
    """Whether every value of one declared type is exactly a value of the other."""
    if wider == narrower:
        return True
    new, old = decimal_digits(wider), (19, 0) if narrower == "integer" else decimal_digits(narrower)
    return new is not None and old is not None and new[1] >= old[1] and new[0] - new[1] >= old[0] - old[1]


def wide_enough(wanted: str, stored: str) -> str | None:
    """The narrowest decimal that holds every value of two types, if there is one.

    >>> wide_enough("decimal(12,2)", "integer")
    'decimal(21,2)'
    """
    new, old = decimal_digits(wanted), (19, 0) if stored == "integer" else decimal_digits(stored)
    if not (new and old):
        return None
    scale = max(new[1], old[1])
    precision = max(new[0] - new[1], old[0] - old[1]) + scale
    return f"decimal({precision},{scale})" if precision <= 38 else None


def header_key(header: str) -> str:
    """What is left of a header when case, spaces, `_` and `-` are set aside.

    >>> header_key("Event ID") == header_key("eventId") == header_key("event_id")
    True
    """
    return re.sub(r"[\s_\-]", "", header).casefold()


def exact_key(header: str) -> str:
    """As `header_key`, but a leading `_` counts, since a table may have both `_id` and `id`."""
    return "_" * header.strip().startswith("_") + header_key(header)
