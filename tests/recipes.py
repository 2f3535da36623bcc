"""Read the recipes of docs/simulators.md, so that tests run the code that users paste."""

import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "simulators.md"


def blocks(heading, language):
    """Return the code blocks in one language under a heading of the second level, in order."""
    _, section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")
    found = re.findall(rf"```{language}\n(.*?)```", section.split("\n## ")[0], re.DOTALL)
    assert found, f"no {language} block under {heading!r}"
    return [textwrap.dedent(block) for block in found]
