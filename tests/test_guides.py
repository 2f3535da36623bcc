"""The three guides, followed as written: one bash types their commands, and saves their files."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest
from support import ROOT, activated, udp_socket

SETUP = "make setup && . .venv/bin/activate"
VERDICTS = {"": {0}, "passes": {0, 1, 3}, "fails": {1, 3}}
"""The exit codes for what a command's comment says. Load can spoil a pass or cloud a failure, but mends no fault."""

PRELUDE = """
listening() { until grep -qs 'Ctrl-C stops' "$1"; do kill -0 $! || exit; sleep 0.1; done; }
"""


def steps_of(text):
    """Each command, with its comment's verdict. A block in another language becomes the command that saves it."""
    for before, language, block in re.findall(r"(.*)\n\n```(\w+)\n((?s:.*?))```", text):
        if language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                command, _, comment = (part.strip() for part in line.partition("  #"))
                yield command, re.match("passes|fails|", comment)[0]
        else:
            (name,) = re.findall(r"Save this as `(.+)`:$", before)
            yield f"printf %s {shlex.quote(block)} > {name}", ""


def with_free_ports(text):
    with udp_socket() as reflector, udp_socket() as relay:
        ports = {"8620": reflector.getsockname()[1], "9000": relay.getsockname()[1]}
    return re.sub(r"\b(8620|9000)\b", lambda port: str(ports[port[0]]), text)


@pytest.fixture
def follow(tmp_path):
    """Follows a guide in what stands for a clone. It gives what each command printed, by the command."""
    bash = shutil.which("bash") or pytest.skip("needs bash")
    (tmp_path / "configs").symlink_to(ROOT / "configs")

    def follow(name):
        text = (ROOT / f"docs/guide-{name}.md").read_text(encoding="utf-8")
        (first, _), *steps = steps_of(with_free_ports(text))
        assert first == SETUP
        script = PRELUDE
        for at, (command, _) in enumerate(steps):
            log = shlex.quote(str(tmp_path / f"{at}.log"))
            if command.endswith("&"):
                script += f"{command[:-1]} &> {log} &\nlistening {log}\n"
            else:
                script += f"{{ {command}; }} &> {log}\n"
            script += "echo $?\n"
        with subprocess.Popen(
            [bash, "-c", script + "wait"], cwd=tmp_path, env=activated(), stdout=subprocess.PIPE, start_new_session=True
        ) as shell:
            try:
                statuses = list(map(int, shell.communicate()[0].split()))
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        said = {}
        for at, (command, verdict) in enumerate(steps):
            said[command] = (tmp_path / f"{at}.log").read_text(encoding="utf-8")
            assert at < len(statuses), f"{command}\n{said[command]}"
            assert statuses[at] in VERDICTS[verdict], f"{command}\n{said[command]}"
            assert "Traceback" not in said[command], f"{command}\n{said[command]}"
        return lambda start: next(output for command, output in said.items() if command.startswith(start))

    return follow


@pytest.mark.alone
def test_profiling_a_network(follow, tmp_path):
    said = follow("network")
    assert re.search(r"rtt +forward +back.*±.*stall", said("truelag probe"), re.DOTALL)
    assert "would miss a 50 Hz cycle" in said("python tail.py")
    assert "wifi/rtt" in said("truelag measure")
    assert (tmp_path / "truelag-network/lab-run/report.html").exists()


def test_training_on_a_profile(follow, tmp_path):
    said = follow("training")
    assert re.search(r"\d+% fall", said("python train.py"))
    assert (tmp_path / "truelag-training/sweep/sweep.png").exists()
    assert "DelayedPDActuatorCfg" in said("truelag export")


@pytest.mark.alone
def test_testing_a_loop(follow):
    said = follow("jitter")
    assert "balance/lateness" in said("truelag record")
    assert re.search(r"(?m)^(?=.*FAIL).*balance/policy", said("truelag check slow/"))
