import ast
import re

from replay_pipeline.project.columns import is_reserved
from replay_pipeline_tests.support import REPOSITORY

# They begin like the product's own columns, and are Python's names, files' or parts of longer ones.
NOT_COLUMNS = {
    "_window_start",
    "_delta_log",
    "_id",
    "_key",
    "_locator",
    "_prepared_",
    "_tried",
    "_v2",
    "_window_parameter_",
    "_data",
    "_summary",
}
NOT_COLUMNS |= {
    "_rels",
    "_replay_project",
    "_exit",
    "_worded",
    "_argument_",
    "_body",
    "_cells",
    "_sample",
    "_shape",
    "_dbt_",
    "_replay",
}
NOT_COLUMNS |= {"_at", "_time", "_ts", "_v", "_warning", "_dbt", "_ranges", "_recorded", "_values", "_result_"}
NOT_COLUMNS |= {"_constant", "_net", "_null", "_nulls_last"}
# SQL that has this name is not rewritten.
NOT_COLUMNS |= {"_tie"}
# A draft gives them to the user's own columns.
NOT_COLUMNS |= {"_nested", "_or_none", "_marks_deletion", "_change_time", "_change_position", "_change_is_delete"}
# These give all of the user's columns names of their own.
RENAMING = {"one_pass", "relational", "relations.py"}


def test_every_name_that_the_products_sql_uses_is_reserved():
    found = set()
    for layer in ("analysis", "compute", "digest", "intake", "runs", "sql", "store", "timeline", "warehouse"):
        for file in (REPOSITORY / "replay_pipeline" / layer).rglob("*.py"):
            if RENAMING.intersection(file.parts):
                continue
            nodes = list(ast.walk(ast.parse(file.read_text())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
            found.update(
                name for text in texts if isinstance(text, str) for name in re.findall(r"(?<![\w|])_[a-z]\w*", text)
            )
    assert "_known_from" in found
    assert sorted(name for name in found - NOT_COLUMNS if not is_reserved(name)) == []
