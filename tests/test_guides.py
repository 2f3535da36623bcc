"""Follow the guides as written: one bash runs their commands and saves their files.

Only the ports are changed, the numbers of episodes and seeds, and the length of the Unitree's captures.
So that four episodes are enough to fail, `evaluate` also gets a longer dead time.
"""

import contextlib
import os
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess

import fork_server
import pytest
from budget_oracle import keeps_budget
from support import ROOT, activated

pytestmark = pytest.mark.slow

SETUP = "make setup && . .venv/bin/activate"
PRELUDE = """
listening() { until grep -qs 'Ctrl-C stops' "$1"; do kill -0 $! || exit; sleep 0.1; done; }
"""
FORKING_TRUELAG = f"""
truelag() {{ python {shlex.quote(fork_server.__file__)} "$@"; }}
"""
"""A shell function that spares the commands in the foreground their imports."""


def parse_steps(text):
    """Yield each command, with the verdict that its comment begins with: "passes", "fails" or "".

    A block in another language becomes the command that saves it.
    """
    for before, language, block in re.findall(r"(.*)\n\n```(\w+)\n((?s:.*?))```", text):
        if language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                command, _, comment = (part.strip() for part in line.partition("  #"))
                yield command, re.match("passes|fails|", comment)[0]
        else:
            (name,) = re.findall(r"Save this as `(.+)`:$", before)
            yield f"printf %s {shlex.quote(block)} > {name}", ""


def expected_status(command, verdict, folder):
    """Return the exit code that a command must have had in the guide's folder.

    A `check` that "passes" may fail only if load made its recording break the budget.
    """
    if verdict == "passes":
        run, budget = re.fullmatch(r"truelag check (\S+) --budget (\S+)", command).groups()
        return 0 if keeps_budget(folder / run, folder / budget) else 1
    return 1 if verdict == "fails" else 0


def free_ports():
    """Yield free UDP ports below the ephemeral range, so that the kernel gives them to no other test meanwhile."""
    for port in random.SystemRandom().sample(range(20_000, 30_000), 100):
        with contextlib.suppress(OSError):
            with socket.socket(type=socket.SOCK_DGRAM) as trial:
                trial.bind(("127.0.0.1", port))
            yield port


def with_free_ports(text):
    ports = dict(zip(("8620", "9000"), free_ports()))
    return re.sub(r"\b(8620|9000)\b", lambda port: str(ports[port[0]]), text)


@pytest.fixture
def follow(tmp_path):
    """Return a function that follows a guide, in a folder that stands in for a clone, and checks each exit code.

    That function returns another, which looks up a command's output by the command's first words.
    """
    bash = shutil.which("bash") or pytest.skip("needs bash")
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    forking = FORKING_TRUELAG if fork_server.can_run(os.environ) and fork_server.start() else ""

    def follow(name, setup=SETUP, prefix=()):
        """Follow a guide whose first command is `setup`. If that opens a shell, `prefix` runs a command there."""
        text = (ROOT / f"docs/guide-{name}.md").read_text(encoding="utf-8")
        text = text.replace("dds://eth0 --duration 20s", "dds://eth0 --duration 7s")
        text = text.replace("--dead-time 10ms --report", "--dead-time 150ms --episodes 4 --report")
        (first, _), *steps = parse_steps(with_free_ports(text).replace("--seeds 6", "--seeds 2"))
        assert first == setup
        script = PRELUDE + ("" if prefix else forking)
        for index, (command, _) in enumerate(steps):
            log = shlex.quote(str(tmp_path / f"{index}.log"))
            if command.endswith("&"):
                script += f"command {command[:-1]} &> {log} &\nlistening {log}\n"
            else:
                script += f"{{ {command}; }} &> {log}\n"
            script += "echo $?\n"
        options = {"cwd": tmp_path, "env": activated(), "stdout": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen([*prefix, bash, "-c", script + "wait"], **options) as shell:
            try:
                statuses = list(map(int, shell.communicate()[0].split()))
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        outputs = {}
        for index, (command, verdict) in enumerate(steps):
            outputs[command] = (tmp_path / f"{index}.log").read_text(encoding="utf-8")
            transcript = f"{command}\n{outputs[command]}"
            assert index < len(statuses), transcript
            assert statuses[index] == expected_status(command, verdict, tmp_path / f"truelag-{name}"), transcript
            assert "Traceback" not in outputs[command], transcript
        return lambda start: next(output for command, output in outputs.items() if command.startswith(start))

    return follow


def test_profiling_a_network(follow, tmp_path):
    output_of = follow("network")
    assert re.search(r"Not fine: .*stall.*\nrtt .*\nforward .*±.*\nback .*±", output_of("truelag probe"), re.DOTALL)
    assert "would miss a 50 Hz cycle" in output_of("python tail.py")
    assert "wifi/rtt" in output_of("truelag measure")
    assert (tmp_path / "truelag-network/lab-run/report.html").exists()


def test_training_on_a_profile(follow, tmp_path, corpus, extra, monkeypatch):
    extra("onnxruntime")
    monkeypatch.setenv("POLICY", str(corpus / "policies/g1_29dof"))
    monkeypatch.setenv("SCENE", str(corpus / "policies/g1_29dof.xml"))
    output_of = follow("training", f"{SETUP} && python -m pip install -e '.[evaluate]'")
    assert "FAIL: g1_29dof falls about" in output_of("truelag evaluate")
    assert (tmp_path / "truelag-training/report.html").exists()
    assert 'delay_task(self, "lab.json", inference=0.01, dead_time=0.01)' in output_of("truelag export")
    advice = " ".join(output_of("truelag export").split())  # the guide's train.py gives half of this to each line
    assert "add 20 ms to 60 ms to its delay in each episode, and start 75% of episodes" in advice
    assert re.search(r"\d+% fall", output_of("python train.py"))
    assert (tmp_path / "truelag-training/sweep/sweep.png").exists()
    assert "DelayedPDActuatorCfg" in output_of("truelag export")


def test_testing_a_loop(follow):
    output_of = follow("jitter")
    assert "balance/lateness" in output_of("truelag record")
    assert re.search(r"(?m)^(?=.*FAIL).*balance/policy", output_of("truelag check slow/"))


@pytest.mark.timeout(300)
def test_profiling_a_unitree(follow, ros_python, namespace):
    as_a_user = "unshare", "--user", "--map-user=1234", "--map-group=1234"
    output_of = follow("unitree", "make stand-in", (*as_a_user, ros_python, ROOT / "examples/unitree/start.py"))
    assert re.search(r"(?ms)^Not fine: .*^policy .* Hz.*^age .*at least.*^stalls .*lost", output_of("truelag stats"))
    assert re.search(r"(?s)lower bound.*192\.168\.123\.161.*loop\.mark", output_of("truelag profile capture/"))
    plain_ms, better_ms = re.findall(r"json +([\d.]+) ms", output_of("python $STAND_IN/replay.py"))[-2:]
    assert float(better_ms) > float(plain_ms) + 5  # the floor each way
