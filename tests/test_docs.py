"""The manual says what the code does."""

import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, cli

from truelag import Profile
from truelag.injectors import DelayLine

PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
MANUAL = "\n".join(PAGES.values())


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
            page = (path.parent / target).resolve() if target else path
            assert page.exists(), (path, target)
            headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(page, "").replace("`", ""))
            assert not anchor or anchor in map(anchor_of, headings), (path, anchor)


def test_every_flag_and_finding_is_documented():
    commands = re.findall(r"(?m)^  (\w+)  ", cli("--help").stdout)
    flags = {flag for command in commands for flag in re.findall(r"--[a-z-]{3,}", cli(command, "--help").stdout)}
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "truelag").rglob("*.py"))
    codes = {f"`{code}`" for code in re.findall(r'Finding\(\s*"([a-z-]+)"', source)}
    assert len(flags) > 20 < len(codes)
    assert [name for name in (flags - {"--help", "--output"}) | codes if name not in MANUAL] == []


@pytest.mark.parametrize("label", ["output", "with `initial=0`", "with `interpolate=True`"])
def test_the_worked_example_of_delay_line(label):
    options = eval(f"dict({label.partition('`')[2].rstrip('`')})")
    line = DelayLine(Profile.from_delays({"a": [0.015]}, period=0.01)["a"], 1, 0.01, **options)
    outputs = (line.step(np.array([value], dtype=float))[0] for value in range(10, 15))
    assert f"| {label} | {' | '.join(f'{output:g}' for output in outputs)} |" in MANUAL


def test_the_profile_in_the_manual_loads(write):
    (text,) = re.findall(r"```json\n(.*?)```", MANUAL, re.DOTALL)
    assert Profile.load(write(text))["action"].summary()["max_s"] == 0.048


def test_the_example_runs():
    command = [sys.executable, "examples/replay.py", "configs/profiles/wifi-like.json", "action"]
    assert "p50 15 ms" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
