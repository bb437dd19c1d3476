"""Keep the parts of a destination's URL out of what a server says."""

import re
from urllib.parse import unquote


def withheld(message: str, url: str) -> str:
    """
    >>> withheld('permission denied for schema ann in database "my shop"', "postgresql://ann:pw@host/my%20shop")
    'permission denied for schema *** in database "***"'
    """
    parts = re.split(r"[:/@?&=,]", url.partition("://")[2])
    parts += [each for part in parts for each in (unquote(part), *re.split("[=,]", unquote(part))[1:])]
    spellings = "|".join(map(re.escape, sorted(filter(None, parts), key=len, reverse=True)))
    return re.sub(rf"(?<!\w)({spellings})(?!\w)", "***", message) if spellings else message
