"""Let a command take several of its options as one object, such as a `Selection`. Typer knows only single options."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


class OptionGroup:
    """In `Annotated[DATACLASS, OptionGroup(field=OPTION, ...)]`, it names the option that fills each field."""

    def __init__(self, **options: object) -> None:
        self.options = options


def with_groups_expanded(command: Callable[..., None], **everywhere: object) -> Callable[..., None]:
    """The command with each group replaced by its options, for Typer.

    `everywhere` are flags that every command accepts. Their callbacks do the work, so the command is not passed them.
    """
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        kind: Any
        kind, *marks = get_args(parameter.annotation) if get_origin(parameter.annotation) is Annotated else [None]
        if not (marks and isinstance(marks[0], OptionGroup)):
            parameters.append(parameter.replace(kind=_KEYWORD))
            continue
        groups[name] = kind, marks[0].options
        defaults = {each.name: each.default for each in dataclasses.fields(kind)}
        for field, option in marks[0].options.items():
            default = inspect.Parameter.empty if defaults[field] is dataclasses.MISSING else defaults[field]
            parameters.append(inspect.Parameter(field, _KEYWORD, default=default, annotation=option))
    parameters += [
        inspect.Parameter(name, _KEYWORD, default=False, annotation=flag) for name, flag in everywhere.items()
    ]

    @wraps(command)
    def expanded(**given: Any) -> None:
        objects = {
            name: kind(**{field: given.pop(field) for field in fields}) for name, (kind, fields) in groups.items()
        }
        command(**{name: value for name, value in given.items() if name not in everywhere}, **objects)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded
