"""Check help, completion, and what all commands have in common."""

import os
import re
import shutil
import subprocess

import pytest
import typer
from support import activated, cli

from truelag.cli import app

COMMANDS = typer.main.get_command(app).commands

# What readline does at a Tab. With no reply, `-o default` makes it offer the names of files.
PRESS_TAB = """
source ~/.bashrc
read -r _ _ options _ function _ < <(complete -p truelag)
[ "$options" = default ] || exit 1
for line in "$@"; do
  read -ra COMP_WORDS <<< "$line"
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  "$function" truelag
  echo "${COMPREPLY[*]}"
done
"""


@pytest.fixture
def bash(tmp_path):
    """Return a function that runs a script for a user with an empty home, and with `truelag` on the path."""
    path = shutil.which("bash") or pytest.skip("needs bash")
    home = activated(HOME=str(tmp_path))

    def bash(script, *arguments):
        command = [path, "-c", script, "bash", *arguments]
        return subprocess.run(command, env=home, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    return bash


@pytest.mark.slow
def test_bash_completes_commands_flags_and_choices_and_leaves_files_to_the_shell(bash):
    assert "bash completion installed" in bash("truelag --install-completion && true")
    replies = {
        "truelag pro": "probe profile",
        "truelag probe robot --du": "--duration",
        "truelag stats run --clos": "--closed-loop",
        "truelag compare --base a b --new-": "--new-command",
        "truelag reflect --timestamps k": "kernel",
        "truelag export lab.json --format m": "mjlab mujoco",
        "truelag stats ru": "",
        "truelag check run --budget bu": "",
    }
    assert dict(zip(replies, bash(PRESS_TAB, *replies).split("\n"))) == replies


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_their_answer_without_a_numerical_library(shell):
    asked = {"_TRUELAG_COMPLETE": f"complete_{shell}", "_TYPER_COMPLETE_ARGS": "truelag probe robot --du"}
    done = cli(env={**os.environ, **asked, "_TYPER_COMPLETE_FISH_ACTION": "get-args", "PYTHONPROFILEIMPORTTIME": "1"})
    assert "--duration" in done.stdout
    assert "numpy" not in done.stderr


def test_help_lists_every_command_under_its_job_and_cuts_nothing_short():
    text = cli("--help").stdout
    assert re.findall(r"(?m)^  (\w+)  ", text) == list(COMMANDS)
    assert "\nTrain on it:\n  profile  " in text
    assert not re.search(r"\w\.\.\.", text)


def test_usage_names_arguments_as_the_manual_does():
    assert cli("report", "--help").stdout.startswith("Usage: truelag report [OPTIONS] SOURCE...\n")


def test_what_is_missing_is_named():
    assert "Missing argument 'SOURCE'" in cli("stats", status=2).stderr
    assert "Missing option '-o'" in cli("report", "run", status=2).stderr


def test_every_command_with_an_output_takes_force():
    flags = {name: {flag for one in command.params for flag in one.opts} for name, command in COMMANDS.items()}
    without = {name for name, own in flags.items() if "-o" in own and not {"--output", "--force"} <= own}
    assert without == {"watch", "keys"}  # one carries on with its folder, and the other never replaces a key
