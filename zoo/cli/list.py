"""`zoo list`: shows the shipped models and their headline results."""

import textwrap

from zoo.cli.flags import CommandLine
from zoo.cli.headlines import read_headlines
from zoo.core import registry


def define_flags(line: CommandLine) -> None:
    """The command has none."""


def run(line: CommandLine) -> int:
    line.parse_options()
    headlines = read_headlines().values()
    for name in registry.shipped_models():
        own = [headline for headline in headlines if headline.model == name]
        print(f"{name}: {own[0].decides}")
        for headline in own:
            text = textwrap.fill(f"{headline.result} {headline.credit}", 98, break_on_hyphens=False)
            print(textwrap.indent(text, "  "))
    return 0
