"""The examples in the manual."""

import re

from tests.support.needs import PROJECT


def blocks(page, *languages, under=None):
    """The language and text of each, in the whole page or under one heading."""
    text = (PROJECT / page).read_text()
    if under:
        text = text.split(f"\n## {under}\n")[1].partition("\n## ")[0]
    found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def recipe(heading):
    return [text for _, text in blocks("docs/recipes.md", "sh", "ini", under=heading)]
