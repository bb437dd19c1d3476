"""Runs the examples in README.md and docs/*.md."""

import os
import textwrap

import pytest

from replay_pipeline_tests import fork_server
from replay_pipeline_tests.examples import Shell, examples, expect
from replay_pipeline_tests.intake.databases import postgres  # noqa: F401
from replay_pipeline_tests.support import DBT, REPOSITORY


@pytest.mark.slow
@pytest.mark.parametrize(
    "example",
    [
        pytest.param(text, id=f"{page.name}:{title}")
        for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
        for title, text in examples(page.read_text(encoding="utf-8"))
    ],
)
def test_example(example, tmp_path, request, monkeypatch):
    if "FINANCE_DB" in example:
        monkeypatch.setenv("FINANCE_DB", request.getfixturevalue("postgres").url)
    if "dbt_project.yml" in example:
        if not DBT.exists():
            pytest.skip("dbt is missing; `make test` installs it")
        (programs := tmp_path / "programs").mkdir()
        (programs / "dbt").symlink_to(fork_server.command("dbt"))
        monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    Shell(tmp_path).follow(example)


@pytest.mark.parametrize(
    "block",
    [
        "console\n$ false",
        "console\n$ true  # exits 1",
        "console\n$ echo a b\nb\na",
        "console\n$ echo a b\na ... c",
        "console\n$ echo 150\n50",
        "python run\nassert False",
    ],
)
def test_a_wrong_example_fails(block, tmp_path):
    with pytest.raises(AssertionError):
        Shell(tmp_path).follow(f"```{block}\n```\n")


@pytest.mark.parametrize("output", ["150", "500", "-50", "50.5", "0.50", "1,50", "50,000", "50%", "10:50", "50e3"])
@pytest.mark.parametrize("expected", ["50", "... 50", "50 ...", "total ... 50 ... rows"])
def test_a_part_of_a_value_does_not_pass_for_the_value(expected, output):
    expect(expected, "total is 50, in rows")
    with pytest.raises(AssertionError):
        expect(expected, f"total is {output} in rows")


def test_a_right_example_passes(tmp_path):
    page = """
        ## Not one
        ## One
        <!-- example -->
        ```text title="in/note"
        ## one   two three
        ```
        ```console
        $ cd in && export FILE=note
        $ cat \\
            $FILE >&2; exit 3  # exits 3
        one two...ee
        ```
        ```python run
        open("note")
        ```
    """
    ((title, example),) = examples(textwrap.dedent(page))
    assert title == "One"
    Shell(tmp_path).follow(example)
