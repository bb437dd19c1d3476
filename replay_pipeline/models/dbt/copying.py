"""A copy of a dbt project that dbt may write into, with macros of this package's in the place of some of dbt's."""

import fnmatch
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.project import dbt_files
from replay_pipeline.project.dbt_files import DBT_PROJECT, DOT_ENV, read_yaml

MATERIALIZATIONS = ("table", "view", "incremental", "external", "materialized_view", "dynamic_table")
HOOKS, POST_HOOKS = "replay hooks:", "replay post-hooks:"
# The models that are only compiled, since they read a stand-in whose columns are not known.
UNBUILT = "REPLAY_DBT_UNBUILT"
# They would send dbt to another project, target or state, or have it report usage.
OVERRULED = re.compile(
    r"DBT_(ENGINE_)?(PROJECT_DIR|PROFILES?(_DIR)?|TARGET(_PATH)?|LOG_\w+|QUIET|\w*STATE|DEFER\w*|FAIL_FAST"
    r"|WARN_ERROR\w*|EMPTY|SAMPLE|WRITE_JSON|\w*RESOURCE_TYPES|SEND_\w+|UPLOAD_\w+|RECORDER_\w+)"
)
_ENDING = """
  {% do adapter.commit() %}
  {% do replay_log_hooks(pre_hooks | map(attribute='sql'), post_hooks | map(attribute='sql')) %}
  {{ return({'relations': [this.incorporate(type='table')]}) }}
"""
_EMPTY_TABLE = f"""
  {{% call statement('main') %}}{{% if model.unique_id in env_var('{UNBUILT}').split(';') %}}select 1{{% else %}}
  create or replace table {{{{ this }}}} as select * from ({{{{ sql }}}}
  ) limit 0{{% endif %}}{{% endcall %}}{_ENDING}"""
_SEED = f"""
  {{% set rows = load_agate_table() %}}
  {{% do store_result('agate_table', response='OK', agate_table=rows) %}}
  {{% do adapter.drop_relation(this.incorporate(type='table')) %}}
  {{% do create_csv_table(model, rows) %}}
  {{% do load_csv_rows(model, rows) %}}
  {{% call statement('main') %}}select 1{{% endcall %}}{_ENDING}"""
_PASSING_TEST = """
  {% call statement('main', fetch_result=True) %}
    select 0 as failures, false as should_warn, false as should_error
  {% endcall %}
  {{ return({'relations': []}) }}
"""
# For compiling. Each model is an empty table, a test cannot fail, and a hook is only written to the log.
EMPTY_TABLES = {
    **{
        rf"materialization\s+{name}\s*,\s*adapter\s*=\s*.duckdb": (
            f"{{% materialization {name}, adapter='duckdb' %}}{body}{{% endmaterialization %}}"
        )
        for name, body in (
            dict.fromkeys(MATERIALIZATIONS, _EMPTY_TABLE) | {"seed": _SEED, "test": _PASSING_TEST}
        ).items()
    },
    "replay_log_hooks": f"""{{% macro replay_log_hooks(before, after) %}}
      {{% do log('{HOOKS}') %}}{{% for hook in before %}}{{% do log(render(hook)) %}}{{% endfor %}}
      {{% do log('{POST_HOOKS}') %}}{{% for hook in after %}}{{% do log(render(hook)) %}}{{% endfor %}}
    {{% endmacro %}}""",
    "replay_hook": f"""{{% macro replay_hook(sql) %}}
      {{%- do log('{POST_HOOKS}') %}}{{% do log(sql) %}}{{{{ return('') }}}}
    {{% endmacro %}}""",
}
_NO_PARTITIONS = "{% macro duckdb__get_partitioned_by() %}{{ return((varargs, kwargs, none)[2]) }}{% endmacro %}"
# dbt-duckdb would otherwise write a source's external_location into the SQL.
_SOURCE_AS_TABLE = """{% macro source(source_name, table_name) %}
  {%- set it = builtins.source(source_name, table_name) -%}
  {{- return(api.Relation.create(database=it.database, schema=it.schema, identifier=it.identifier, type='table')) -}}
{% endmacro %}"""


def real_tables(setup: Setup) -> dict[str, str]:
    """For the comparison. All is dbt's own, but for excluded hooks, and what only another warehouse knows.

    A view is also kept as a table, since its rows depend on the folder and the settings that it is read with.
    """
    excluded = json.dumps("|".join(map(fnmatch.translate, setup.excluded("-"))) or "$^")
    grant = json.dumps(r"(?is)(^|(?<=;))(\s|--[^\n]*\n|/\*.*?\*/)*(grant|revoke)\s[^;]*;?")
    return {
        "replay_hook": f"""{{% macro replay_hook(sql) %}}
          {{{{- return(modules.re.sub({grant}, '', sql)) }}}}
        {{% endmacro %}}""",
        r"macro\s+duckdb__get_partitioned_by": _NO_PARTITIONS,
        r"macro\s+run_hooks\s*\(": f"""{{% macro run_hooks(hooks, inside_transaction=True) %}}
          {{% for hook in hooks if hook.transaction == inside_transaction
               and not modules.re.match({excluded}, model.name ~ '-hooks') %}}
            {{% do dbt.run_hooks([{{'sql': replay_hook(render(hook.sql)), 'transaction': inside_transaction}}],
                 inside_transaction) %}}
          {{% endfor %}}
          {{% if hooks is sameas post_hooks and inside_transaction
               and model.config.materialized in ('view', 'external') %}}
            {{% do run_query('create table "' ~ this.database ~ '".main."' ~ model.unique_id ~ '" as from ' ~ this) %}}
          {{% endif %}}
        {{% endmacro %}}""",
    }


def copy_with_packages(setup: Setup, target: Path, macros: Mapping[str, str]) -> bool:
    """Returns whether the packages are all there. A macro is left out if the project's own SQL matches its key."""
    root, packages = setup.root, dbt_files.packages(setup.root)
    declared = [one for each in (root, *packages) for one in dbt_files.declared_packages(each)]
    is_at_hand = bool(dbt_files.installed_packages(root) or (packages and all("local" in each for each in declared)))
    copy_project(setup, root, target)
    for package in packages if is_at_hand else ():
        name = read_yaml(package / DBT_PROJECT).get("name", package.name)
        copy_project(setup, package, target / "dbt_packages" / re.sub(r"\W", "_", str(name)))
    files = (file for each in (root, *packages) for file in dbt_files.own_files(each) if file.suffix != ".csv")
    texts = {file: file.read_text(errors="replace") for file in files}
    own = "\n".join(texts[file] for file in dbt_files.own_files(root) if file.suffix == ".sql")
    if any("external_location" in text for text in texts.values()):
        macros = {**macros, r"macro\s+source\s*\(": _SOURCE_AS_TABLE}
    file = target / dbt_files.folders(read_yaml(target / DBT_PROJECT), "macro")[0] / "_replay.sql"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(macro for pattern, macro in macros.items() if not re.search(pattern, own)))
    if is_at_hand or not declared:
        return True
    listed = dbt_files.declared_packages(root)
    if any("local" in each for each in listed):
        located = [
            each | {"local": str((root / each["local"]).resolve())} if "local" in each else each for each in listed
        ]
        for name in dbt_files.PACKAGE_LISTS:
            (target / name).unlink(missing_ok=True)
        (target / "packages.yml").write_text(yaml.safe_dump({"packages": located}))
    return False


def copy_project(setup: Setup, root: Path, target: Path) -> None:
    """A folder that lies outside the project is brought inside, so that nothing is written to the original."""
    settings = read_yaml(root / DBT_PROJECT)

    def inside(path: str) -> str:
        return os.path.relpath(root / path, root).replace("../", "parent/")

    for file in dbt_files.own_files(root) if root != target else ():
        (copy := target / inside(str(file))).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    if (target / DOT_ENV).exists():
        lines = (target / DOT_ENV).read_bytes().splitlines(keepends=True)
        kept = (each for each in lines if not re.match(rf"\s*(export\s+)?{OVERRULED.pattern}\s*=".encode(), each))
        (target / DOT_ENV).write_bytes(b"".join(kept))
    settings |= {name: [*map(inside, each)] for name, each in settings.items() if name.endswith("-paths") and each}
    for name in "query-comment", "target-path", "log-path", "packages-install-path":
        settings.pop(name, None)
    for name in "fail_fast", "warn_error", "warn_error_options", "write_json":
        (settings.get("flags") or {}).pop(name, None)
    for kind in filter(settings.get, ("on-run-start", "on-run-end")):
        hooks = enumerate(settings[kind] if isinstance(settings[kind], list) else [settings[kind]])
        settings[kind] = [_wrapped(setup, f"{settings.get('name')}-{kind}-{place}", each) for place, each in hooks]
    (target / DBT_PROJECT).write_text(yaml.safe_dump(settings, sort_keys=False))


def _wrapped(setup: Setup, name: str, hook: Any) -> str:
    return "" if setup.excludes(name, "-") else f"{{% set _sql %}}{hook}{{% endset %}}{{{{ replay_hook(_sql) }}}}"
