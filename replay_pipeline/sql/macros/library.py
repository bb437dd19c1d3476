"""A project's macros and variables, or those that a recorded definition begins with."""

import re
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from itertools import pairwise
from pathlib import Path

from replay_pipeline import duck
from replay_pipeline.errors import ProjectError
from replay_pipeline.project.business_days import SET_HOLIDAYS, BusinessDays
from replay_pipeline.project.code_files import macro_files, read
from replay_pipeline.project.loading import Config
from replay_pipeline.project.parameters import TIME_PARAMETERS, with_parameters
from replay_pipeline.sql.guard import Select, parse
from replay_pipeline.sql.macros.business_days import NAMES, WITH_HOLIDAYS, definitions
from replay_pipeline.sql.macros.expansion import BY_NAME, Expansion, integer
from replay_pipeline.sql.macros.statements import Macro, is_macro, macro_of, statements

_SET = "SET VARIABLE"


@dataclass
class Library:
    """`variables` has each value as SQL. `warnings` name the files that were passed over.

    The macros for business days are added when they are first named, from the `business_days`.
    """

    macros: dict[str, Macro] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    business_days: BusinessDays | None = None

    @classmethod
    def of(cls, db: duck.Connection, config: Config, folder: Path | None = None) -> "Library":
        """Raises ProjectError, also for a macro that no model calls."""
        library = cls(variables={name.lower(): literal(value) for name, value in config.settings.vars.items()})
        # A calendar without holidays still has to read the models of one that has them.
        library.business_days = next(
            filter(None, (each.business_days for each in (config.calendar, *config.calendars.values()))), None
        )
        root = folder or config.root
        for path in macro_files(root):
            has_macro = re.search(rb"(?is)\bcreate\b.*\b(macro|function)\b", content := path.read_bytes())
            file = read(root, path) if has_macro and not re.search(rb"{%-?\s*macro", content) else None
            if file and any(map(is_macro, found := statements(file.text))):
                for tokens in found:
                    library._add(macro_of(file.text, tokens, file.shown))
            else:
                shown = path.relative_to(root).as_posix()
                library.warnings.append(f"{shown} has no CREATE MACRO statement, so it is passed over.")
        for macro in list(library.macros.values()):
            library._add_built_in(macro.statement, macro.file)
            library._check(db, macro)
        return library

    @classmethod
    def split(cls, definition: str) -> tuple["Library", str]:
        """A recorded definition's own macros and variables, and its query."""
        library, end = cls(), 0
        for tokens in statements(definition) if definition.upper().startswith((_SET, "CREATE")) else ():
            if is_macro(tokens):
                library._add(macro_of(definition, tokens, "the record"))
            elif definition.startswith(_SET, tokens[0].start):
                library.variables[tokens[2].name] = definition[tokens[4].start : tokens[-1].end]
            else:
                break
            end = tokens[-1].end + len(";\n")
        return library, definition[end:]

    def parse(self, db: duck.Connection, sql: str, shown: str, *, reproducible: bool = True) -> tuple[Select, str]:
        """The query as plain SQL, and its definition: the variables and macros that it uses, and then its text."""
        self._add_built_in(sql, shown)
        written = parse(db, sql, shown, reproducible=reproducible, known=self._parameters, macros=self.macros)
        if not written.macros and written.parameters <= set(TIME_PARAMETERS):
            return written, sql
        expansion, body = Expansion(db, self.macros, self.variables, shown), written.body
        body, used = with_parameters(
            expansion.of(body) if written.macros or expansion.names_a_column(body) else body, self.variables
        )
        place = f"{shown}, with its macros written out" if written.macros else shown
        plain = parse(db, body, place, reproducible=reproducible)
        reads = {table: written.reads.get(table, f"{shown}, through a macro") for table in plain.reads}
        parts = [f"{_SET} {name} = {self.variables[name]}" for name in sorted(used)]
        parts += [self.macros[name].statement for name in sorted(expansion.used)]
        return replace(plain, reads=reads, macros=written.macros), ";\n".join([*parts, sql])

    @staticmethod
    def uses_holidays(definition: str) -> bool:
        return WITH_HOLIDAYS in Library.split(definition)[0].macros

    @property
    def _parameters(self) -> list[str]:
        return [*TIME_PARAMETERS, *self.variables]

    def _add(self, macro: Macro) -> None:
        if other := self.macros.get(macro.name):
            raise ProjectError(
                f"{macro.file}: the macro {macro.name} is already defined in {other.file}.", "Rename one."
            )
        self.macros[macro.name] = macro

    def _add_built_in(self, sql: str, shown: str) -> None:
        """A project's own macro of such a name comes first."""
        wanted = {name for name in NAMES if name in sql.lower() and name not in self.macros}
        for tokens in statements(sql) if wanted else ():
            for token in (each for each, after in pairwise(tokens) if each.name in wanted and after.text == "("):
                if not self.business_days:
                    place = f"{shown}, line {sql.count(chr(10), 0, token.start) + 1}"
                    raise ProjectError(f"{place}: {token.name} needs holidays, and none are set.", SET_HOLIDAYS)
                text = definitions(self.business_days)
                found = (macro_of(text, each, "the business days") for each in statements(text))
                self.macros = {each.name: each for each in found} | self.macros

    def _check(self, db: duck.Connection, macro: Macro) -> None:
        for overload in macro.overloads:
            parse(db, overload.select, macro.file, known=self._parameters, macros={*self.macros, BY_NAME})
            for name, kind, default in overload.parameters:
                value = f"SELECT CAST({default or 'NULL'} AS {kind or 'VARCHAR'})"
                parse(
                    db,
                    value,
                    f"{macro.file}: the parameter {name} of {macro.name}",
                    known=self._parameters,
                    macros=self.macros,
                )


def literal(value: object) -> str:
    """A value from the project file.

    >>> print(literal([True]), literal(0.25), literal("it's"), literal(date(2026, 1, 2)))
    [true] CAST('0.25' AS DOUBLE) 'it''s' CAST('2026-01-02' AS DATE)
    """
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{duck.text(key)}: {literal(each)}' for key, each in value.items())}}}"
    if isinstance(value, int):
        return str(value).lower() if isinstance(value, bool) else integer(value)
    kinds = {float: "DOUBLE", datetime: "TIMESTAMPTZ", date: "DATE", time: "TIME"}
    return f"CAST('{value}' AS {kinds[type(value)]})" if type(value) in kinds else duck.text(str(value))
