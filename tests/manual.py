"""The commands and code of the README and the docs."""

import re

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page, language):
    """One string per shell command. In a transcript, those are the lines after `$`."""
    found = []
    for block in blocks(page, language):
        lines = block.replace("\\\n", "").replace("&&\n", "&& ").splitlines()
        typed = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        found += typed or lines
    return found
