import collections
import gc
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import fork_server
import hypothesis
import pytest
import simulators
from support import CORPUS, ROOT, Background, Namespace, cli

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


MARKERS = (
    "extra: needs more than the package and its test dependencies, so `make test-extras` runs it",
    "alone: no other test may run beside it, so `make test-alone` runs it",
    "slow: takes seconds of CPU, so `make test-slow` runs it",
    "dependencies: leans on other libraries, so CI also runs it with their oldest versions",
    "linux: needs Linux, and is skipped elsewhere",
    "posix: needs signals, terminals, permissions or a shell as POSIX has them, and is skipped on Windows",
    "offline: only computes, and waits for no peer or clock, so CI runs such extras on the time that others leave",
)
SYSTEMS = {"linux": (sys.platform == "linux", "needs Linux"), "posix": (os.name == "posix", "needs a POSIX system")}
"""For each marker of a system, whether this is one, and the reason to skip if not."""
EXTRA_FIXTURES = {"browser", "clang", "extra", "namespace", "promtool", "python38", "ros_python", "torch"}
"""A test that uses one of these is marked `extra`."""
DEPENDENCY_TESTS = (
    *("tests/core/", "tests/readers/", "tests/analysis/report/", "tests/analysis/profiling/test_export.py"),
    *("tests/injectors/test_released.py", "tests/lab/test_lab_file.py", "tests/lab/watch/test_window_checks.py"),
    *("tests/test_docs.py", "tests/test_released.py"),
)
"""A test in one of these is marked `dependencies`."""
OFFLINE_TESTS = (
    *("tests/analysis/evaluation/checkpoint/", "tests/analysis/profiling/", "tests/cli/test_evaluate.py"),
    *("tests/injectors/test_", "tests/test_legged_benchmark.py", "tests/test_training_benchmark.py"),
    "tests/probes/video/test_codes.py",
)
"""A test in one of these is marked `offline`."""


def pytest_configure(config):
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a script's background job. Children would inherit it
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    # Tests that move XDG_CACHE_HOME would otherwise compile all of Warp's kernels again.
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("WARP_CACHE_PATH", os.path.join(cache, "warp"))
    if config.getoption("numprocesses", None) and fork_server.can_run(os.environ):
        fork_server.start()  # before the workers, so that they share one
    config.option.loadscopereorder = False  # pytest-xdist would put the files with the most tests first


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if EXTRA_FIXTURES.intersection(item.fixturenames):
            item.add_marker("extra")
        if item.nodeid.startswith(DEPENDENCY_TESTS):
            item.add_marker("dependencies")
        for marker, (is_here, reason) in SYSTEMS.items():
            if item.get_closest_marker(marker) and not is_here:
                item.add_marker(pytest.mark.skip(reason=reason))
        if item.nodeid.startswith(OFFLINE_TESTS):
            item.add_marker("offline")
    if os.environ.get("TRUELAG_WITHOUT_CORPUS"):
        config.hook.pytest_deselected(items=[item for item in items if "corpus" in item.fixturenames])
        items[:] = [item for item in items if "corpus" not in item.fixturenames]
    yield
    if hasattr(config, "workerinput"):
        sort_slow_files_first(items)
    gc.freeze()  # or every full collection would walk through all the imported modules


def sort_slow_files_first(items):
    """Order the files by their share of slow tests, so that a parallel run does not end waiting for one of them."""
    tests = collections.Counter(item.path for item in items)
    slow = collections.Counter(
        item.path for item in items if item.get_closest_marker("slow") or "namespace" in item.fixturenames
    )
    items.sort(key=lambda item: -slow[item.path] / tests[item.path])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    thresholds = gc.get_threshold()
    if item.get_closest_marker("offline"):
        gc.set_threshold(simulators.GC_THRESHOLD)
    try:
        return (yield)
    finally:
        gc.set_threshold(*thresholds)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    """Turn a skipped test or module into a failure, if TRUELAG_NO_SKIPS is set. Return the report."""
    if report.skipped and os.environ.get("TRUELAG_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"TRUELAG_NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("needs the real recordings in ../shared/corpus")
    return CORPUS


@pytest.fixture(scope="session")
def cases(corpus):
    """Return the folder of inputs that the first release misread. Its README.md has the right values."""
    return corpus.parent / "cases"


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="needs torch: make extras")


@pytest.fixture(scope="session")
def device(torch):
    """Return torch's name for a GPU if there is one, and otherwise for the CPU."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def extra():
    """Return a function that imports a package that `make extras` installs, or skips the test."""
    return lambda name: pytest.importorskip(name, reason=f"needs {name}: make extras")


@pytest.fixture(scope="session")
def python38():
    path = os.environ.get("TRUELAG_PYTHON38") or shutil.which("python3.8")
    if not path or subprocess.run([path, "-V"], capture_output=True).returncode:
        pytest.skip("needs Python 3.8, on the path or named by TRUELAG_PYTHON38")
    return path


@pytest.fixture(scope="session")
def ros_python():
    path = os.environ.get("TRUELAG_ROS_PYTHON") or ROOT / ".venv-ros/bin/python"
    return path if os.path.exists(path) else pytest.skip("needs a Python with rclpy: make ros")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Return a function that compiles sources against truelag.h, with warnings as errors, into a program."""
    if sys.platform != "linux" or not shutil.which("c++"):
        pytest.skip("needs Linux, and a C++ compiler")
    include = cli("include").stdout.strip()
    warnings = ("-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Wcast-qual", "-Werror")

    def build(*sources, compiler="cc", flags=("-std=gnu99",)):
        folder = tmp_path_factory.mktemp("build")
        files = [folder / f"part{at}.{'cpp' if '++' in compiler else 'c'}" for at in range(len(sources))]
        for file, source in zip(files, sources):
            file.write_text(source)
        command = [compiler, "-O2", *warnings, f"-I{include}", *files, *flags, "-o", folder / "program"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return folder / "program"

    return build


@pytest.fixture(scope="session")
def clang():
    return shutil.which("clang") or pytest.skip("needs clang")


@pytest.fixture(scope="session")
def promtool():
    return shutil.which("promtool") or pytest.skip("needs promtool, from Prometheus")


@pytest.fixture(scope="session")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright: make extras")
    path = shutil.which("google-chrome") or shutil.which("chromium") or pytest.skip("needs Chromium on the path")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def start():
    """Return a function that starts a program in the background. The program is killed after the test."""
    started = []

    def start(*command, **options):
        started.append(Background(command, **options))
        return started[-1]

    yield start
    for program in started:
        program.kill()


@pytest.fixture
def namespace(start, monkeypatch):
    """Return a test host with its own network and mounts."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if sys.platform != "linux" or not all(map(shutil.which, ("unshare", "nsenter", "ip", "nft"))):
        pytest.skip("needs Linux, iproute2 and nftables")
    if subprocess.run(["unshare", "-Urnm", "true"], capture_output=True).returncode:
        pytest.skip("needs root, or user namespaces")
    return Namespace(start, ["unshare", "-Urnm"])


@pytest.fixture
def write(tmp_path):
    """Return a function that writes text or bytes to a temporary file, and returns its path."""

    def write(content, name="log.csv", encoding="utf-8") -> Path:
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write
