"""Which dbt project a project file names, and the profile that it would be built with."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from replay_pipeline import duck
from replay_pipeline.errors import ProjectError
from replay_pipeline.project.dbt_files import DBT_PROJECT
from replay_pipeline.project.dbt_profile import Profile, find_profile
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.settings import DbtSettings

_DIALECTS = (
    "DuckDB runs its SQL here, and the comparison with dbt does too, so neither can see where {0} differs. In DuckDB, "
    "150 / 100 is 1.5, NULLs sort last in both directions, a cast to an integer rounds, greatest and concat skip "
    "NULLs, a bare DECIMAL has three places, weeks begin on Monday, and text is compared by its bytes."
)


@dataclass(frozen=True)
class Setup:
    config: Config
    settings: DbtSettings
    root: Path
    profile: Profile

    @classmethod
    def of(cls, config: Config) -> "Setup":
        """Raises ProjectError."""
        settings = config.settings.dbt
        assert settings
        root = (config.root / os.path.expanduser(settings.project)).resolve()
        root = root.parent if root.name == DBT_PROJECT else root
        if not (root / DBT_PROJECT).is_file():
            raise ProjectError(f"{PROJECT_FILE}: dbt.project: there is no {DBT_PROJECT} in {root}.", "Name its folder.")
        setup = cls(config, settings, root, find_profile(root, settings.vars, settings.target))
        setup._require_usable_profile()
        return setup

    @property
    def command(self) -> list[str]:
        program, *own = shlex.split(self.settings.command)
        return [str(self.config.root / os.path.expanduser(program)) if "/" in program else program, *own]

    @property
    def divides_integers(self) -> bool:
        return self.profile.settings.get("integer_division", "").lower() in ("true", "1", "t", "yes", "y")

    def is_own_zone(self, zone: str) -> bool:
        spelled = (each.lower().removeprefix("etc/").replace("gmt", "utc") for each in (zone, self.zone))
        return len(set(spelled)) == 1

    @property
    def zone(self) -> str:
        return self.config.calendar.zone.key

    def excluded(self, mark: Literal["", "-", "."]) -> list[str]:
        """The patterns in `exclude`. Those for hooks have a `-`, those for tables a `.`, and the others neither."""
        return [each for each in self.settings.exclude if next((one for one in ".-" if one in each), "") == mark]

    def excludes(self, name: str, mark: Literal["", "-", "."] = "") -> bool:
        return any(fnmatchcase(name, each) for each in self.excluded(mark))

    def _require_usable_profile(self) -> None:
        profile = self.profile
        place = f"The target {profile.target} of dbt's profile {profile.name}"
        if profile.adapter not in (None, "duckdb") and not self.settings.as_duckdb:
            raise ProjectError(
                f"{place} has the type {profile.adapter}. {_DIALECTS.format(profile.adapter)}",
                f"If DuckDB's meaning is what you want, set as_duckdb = true under [dbt] in {PROJECT_FILE}.",
            )
        if not self.is_own_zone(zone := profile.settings.get("timezone", self.zone)):
            raise ProjectError(
                f"{place} sets the time zone {zone}, but this project's is {self.zone}.",
                f'Set timezone = "{zone}" under [project] in {PROJECT_FILE}, or another target under [dbt].',
            )
        for name, value in profile.settings.items():
            if name not in ("timezone", "integer_division") and not _is_default(name, value):
                raise ProjectError(
                    f"{place} sets {name} to {value}, and models here run with DuckDB's default.",
                    "Say it in the SQL, and set target under [dbt] to one without that setting.",
                )


def _is_default(setting: str, value: str) -> bool:
    """Each is set and read back, which gives DuckDB's one spelling for it."""
    current, found = f"SELECT current_setting({duck.text(setting)})::VARCHAR", set[str]()
    with duck.connect(threads=1) as db, suppress(duck.Error):
        for each in duck.row(db, current)[0], value:
            db.execute(f"SET {duck.name(setting)} = {duck.text(each or '')}")
            found.add(duck.row(db, current)[0])
        return len(found) == 1
    return False
