"""Check that the manual agrees with the code."""

import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

from truelag import Profile
from truelag.injectors import DelayLine

PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
MANUAL = "\n".join(PAGES.values())
README = PAGES[ROOT / "README.md"]
SYMPTOMS = PAGES[ROOT / "docs/symptoms.md"]
SOURCE = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "truelag").rglob("*.py"))
REFRESH = runpy.run_path(ROOT / "docs/refresh.py")


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def leads_somewhere(page, anchor):
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", PAGES.get(page, ""))  # a comment in a code block is no heading
    return page.exists() and (not anchor or anchor in map(anchor_of, re.findall(r"(?m)^#+ (.*)", prose)))


def test_links_lead_somewhere():
    broken = [
        (path.name, target, anchor)
        for path, text in PAGES.items()
        for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", text)
        if not leads_somewhere((path.parent / target).resolve() if target else path, anchor)
    ]
    assert broken == []


def test_the_pages_that_messages_and_comments_name_exist():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml"]
    for folder in ("truelag", "configs", "examples", "benchmarks"):
        files += [path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    named = {
        (path.name, *link)
        for path in files
        for link in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", path.read_text(encoding="utf-8", errors="replace"))
    }
    assert ("source.py", "docs/reading.md", "") in named
    assert [(file, page, anchor) for file, page, anchor in named if not leads_somewhere(ROOT / page, anchor)] == []


@pytest.mark.parametrize("page", REFRESH["PAGES"], ids=lambda page: page.name)
def test_the_reference_is_in_step_with_the_code(page):
    assert PAGES[page] == REFRESH["PAGES"][page](PAGES[page]), "run: make docs"
    assert "]()" not in PAGES[page], "link the new command to its page"


def test_the_reference_has_every_public_name():
    sections = PAGES[ROOT / "docs/api.md"].split("\n## ")[1:]
    for path in (ROOT / "truelag").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        public = re.search(r"(?s)\n__all__ = (\[.*?\])", path.read_text(encoding="utf-8"))
        if public and re.fullmatch(r"truelag(\.timesync|\.plugins|\.injectors.*)?", module):
            (section,) = (text for text in sections if f"`{module}`" in text.partition("\n")[0])
            missing = {name for name in eval(public[1]) if not re.search(rf"`{name}\b", section)}
            assert missing <= {"__version__", "timesync"}, module


def test_the_readme_lists_every_page():
    assert [path.name for path in (ROOT / "docs").glob("*.md") if f"(docs/{path.name}) |" not in README] == []


def test_every_flag_and_finding_is_explained():
    flags = {flag for command in REFRESH["JOBS"].commands.values() for one in command.params for flag in one.opts}
    flags = {flag for flag in flags if flag.startswith("--")}
    commands = PAGES[ROOT / "docs/commands.md"]  # its generated lists name every flag, and explain none
    prose = MANUAL.replace(commands, re.sub(r"(?m)^\| \[`.*|`READING` stands for .*", "", commands))
    codes = {f"`{code}`" for code in re.findall(r'Finding\(\s*"([a-z-]+)"', SOURCE)}
    assert len(flags) > 20 < len(codes)
    assert [name for name in flags | codes if name not in prose] == []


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


def test_every_command_in_the_manual_parses():
    """Parse the commands of each shell block, and the whole commands that the symptoms give in their text."""
    blocks = re.findall(r"(?s)```(?:sh|console)\n(.*?)```", MANUAL)
    lines = re.findall(r"(?m)^[ $]*truelag (.*)", "".join(blocks).replace("\\\n", ""))
    lines += re.findall(r"`truelag (\w+ \S*[./][^`]*)`", SYMPTOMS)
    assert len(lines) > 100
    for line in lines:
        words = shlex.split(re.sub(r" [>&].*|\$\(.*?\)", "", line), comments=True)
        try:
            REFRESH["JOBS"].commands[words[0]].make_context(words[0], words[1:])
        except Exception as error:
            pytest.fail(f"truelag {line}: {error!r}")


def test_the_symptoms_quote_real_output_and_are_all_in_the_index():
    quotes = re.findall(r"(?<!\S)\*(\w[^*]+)\*", SYMPTOMS)
    assert len(quotes) > 10
    assert [quote for quote in quotes if quote not in SOURCE] == []
    index = re.findall(r"(?m)^\|[^|]*\| \[.*\]\(#(.*)\) \|$", SYMPTOMS.partition("\n## ")[0])
    assert index == [anchor_of(heading) for heading in re.findall(r"(?m)^### (.*)", SYMPTOMS)]


def test_the_rows_of_a_table_have_the_same_number_of_cells():
    """GitHub splits a row at every bar that is not escaped, even in code, and drops the extra cells."""
    for path, text in PAGES.items():
        for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
            heading, *rows = table.replace("\\|", "").splitlines()
            assert [row for row in rows if row.count("|") != heading.count("|")] == [], path.name
