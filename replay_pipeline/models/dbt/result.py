"""What is kept of a compiled dbt project."""

from collections.abc import Collection

from pydantic import BaseModel

Refusal = tuple[str, str]
Place = tuple[str, str, str]  # a table's database, schema and name, as dbt spells them


class DbtModel(BaseModel):
    """`text` is a SELECT over assets, or a seed's rows. A `refusal` says why it cannot be run, with a remedy."""

    name: str
    file: str
    text: str = ""
    is_seed: bool = False
    reads: list[str] = []
    refusal: Refusal | None = None


class DbtTest(BaseModel):
    """It is a check of each of its `models`. With `unique`, all that it looks for is repeats in that column."""

    name: str
    file: str
    sql: str
    models: list[str]
    is_warning: bool = False
    is_contract: bool = False
    unique: str | None = None
    description: str = ""


class About(BaseModel):
    """What dbt's YAML says of an asset. Descriptions are Markdown, and `key` pairs rows in a diff."""

    description: str = ""
    columns: dict[str, str] = {}
    key: list[str] = []


class Built(BaseModel):
    """A model or seed that dbt builds. An external one has the `location` of its file."""

    id: str
    selector: str
    place: Place
    location: str = ""


class Warehouse(BaseModel):
    """The databases that dbt works in, by their names.

    `given` has the tables that are filled beforehand, each with its source or stand-in, and `selects` a select list
    for a source whose columns are not as declared. `copies` are source tables that hold what dbt has built, which
    dbt does not know. So those, and what they read, are built `first`. `ephemeral_files` are those of the ephemeral
    models that have a stand-in.
    """

    databases: list[str] = []
    given: list[tuple[Place, str]] = []
    selects: dict[str, str] = {}
    copies: list[tuple[Place, str]] = []
    first: list[str] = []
    ephemeral_files: list[str] = []
    built: dict[str, Built] = {}


class Reading(BaseModel):
    """What dbt read beside the project: the names of environment variables, and its own files."""

    variables: list[str] = []
    files: list[str] = []


class DbtProject(BaseModel):
    """`key` changes with anything that a comparison's verdict depends on. `warnings` name what nothing can check.

    `replaceable` are the names that a stand-in may have, and `stand_ins` has the file that each one replaces.
    `differing` says why a model must not be published. The comparison sets it, for one run.
    """

    key: str = ""
    models: list[DbtModel] = []
    tests: list[DbtTest] = []
    about: dict[str, About] = {}
    warnings: list[str] = []
    replaceable: list[str] = []
    stand_ins: dict[str, str] = {}
    warehouse: Warehouse = Warehouse()
    reading: Reading = Reading()
    differing: dict[str, str] = {}


def stand_in_remedy(name: str, reads: Collection[str]) -> str:
    arguments = ", ".join(reads)
    return (
        f"Write a stand-in, which dbt's other models then read: a SELECT{f' over {arguments}' if reads else ''} in "
        f"models/{name}.sql of this project, or `@model def {name}({arguments})` in a Python file there."
    )
