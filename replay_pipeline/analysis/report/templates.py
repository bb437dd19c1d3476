"""What the report and the evidence page have in common: text is escaped, and a missing name is an error."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from replay_pipeline.analysis.report.text import cleaned
from replay_pipeline.wording import count, format_list


def templates_of(package: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=count, listing=format_list, number="{:,}".format, cleaned=cleaned)
    return environment
