import contextlib
import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import labs
import psutil
import pytest
from support import ROOT, TRUELAG, Background, cli, cli_json, refusal, wait_until

from truelag import Profile, TruelagError
from truelag.analysis.evaluation import cluster
from truelag.analysis.evaluation.sweep.results import Trial
from truelag.analysis.evaluation.sweep.trials import Task, run_trial
from truelag.analysis.evaluation.workers import CrashedError, StoppedError, start_workers
from truelag.core.errors import UnknownNameError

PROFILE = Profile.from_delays({"action": [0.01]}, period=1)


def python(code):
    """Return a call that any worker can unpickle, and that returns the value of an expression."""
    return partial(eval, code.replace("os.", "__import__('os').").replace("time.", "__import__('time')."))


def results(address, calls, jobs=None):
    with start_workers(jobs, address, threading.Event()) as workers:
        return dict(workers.run(calls))


class Dask:
    """Run a real scheduler on loopback, and workers in a folder of their own."""

    def __init__(self, folder):
        self.folder, self.programs, port = folder, [], labs.free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        script = (
            "import asyncio, distributed, sys\n"
            "sys.modules['truelag'] = None\n"  # a scheduler needs none
            "async def main():\n"
            f"    async with distributed.Scheduler(host='127.0.0.1', port={port}, dashboard=False,\n"
            "                                      dashboard_address='127.0.0.1:0') as scheduler:\n"
            "        print(flush=True)\n"
            "        await scheduler.finished()\n"
            "asyncio.run(main())"
        )
        self.scheduler = self.start(script)

    def worker(self, setup="", kind="Worker"):
        script = (
            f"import asyncio, distributed, sys\n{setup}\n"
            "async def main():\n"
            f"    async with distributed.{kind}({self.address!r}, host='127.0.0.1', nthreads=2, dashboard=False,\n"
            "                                  dashboard_address='127.0.0.1:0') as worker:\n"
            "        print(flush=True)\n"
            "        await worker.finished()\n"
            "asyncio.run(main())"
        )
        return self.start(script)

    def start(self, script):
        quiet = {"DASK_LOGGING__DISTRIBUTED": "critical", "PYTHONPATH": str(ROOT)}
        self.programs.append(
            program := Background((sys.executable, "-c", script), cwd=self.folder, env=os.environ | quiet)
        )
        assert program.process.stdout.readline(), program.process.stderr.read()
        return program

    def close(self):
        for program in self.programs:
            program.kill()


@pytest.fixture
def empty(extra, tmp_path_factory):
    extra("distributed")
    with contextlib.closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        yield dask


@pytest.fixture(scope="module")
def dask(extra, tmp_path_factory):
    extra("distributed")
    with contextlib.closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        dask.worker(kind="Nanny")  # as `dask worker` starts it
        yield dask


@pytest.fixture(params=["local", pytest.param("dask", marks=pytest.mark.extra)])
def place(request):
    """Return the `jobs` and the `scheduler` of two workers."""
    return (2, None) if request.param == "local" else (None, request.getfixturevalue("dask").address)


def test_calls_run_in_our_folder_on_processes_that_stay_warm_and_then_end(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    where = python("time.sleep(0.05) or (os.getpid(), os.getcwd(), __import__('threading').current_thread().name)")
    with start_workers(*place, threading.Event()) as workers:
        assert workers.count == 2
        assert dict(workers.run({n: partial(pow, n, 2) for n in range(30)})) == {n: n * n for n in range(30)}
        assert dict(workers.run({})) == {}
        seen = {result for _ in range(3) for _, result in workers.run(dict.fromkeys(range(4), where))}
        with pytest.raises(UnknownNameError, match=r"^Profile: no channel 'acton'\. Did you mean 'action'") as error:
            dict(workers.run({0: partial(PROFILE.__getitem__, "acton")}))
    assert error.value.reason.startswith("no channel")
    pids, folders, threads = map(set, zip(*seen))
    assert (len(pids) <= 2, folders, threads) == (True, {str(tmp_path)}, {"MainThread"})
    assert not any(map(psutil.pid_exists, pids))


def test_a_crash_is_one_error(place):
    with start_workers(*place, threading.Event()) as workers, pytest.raises(CrashedError, match="crashed"):
        dict(workers.run({0: partial(os._exit, 3)}))


def test_a_crash_is_reported_while_more_calls_wait_than_a_pipe_holds():
    calls = {0: partial(os._exit, 3), **dict.fromkeys(range(1, 4), partial(len, bytes(1 << 20)))}
    with pytest.raises(CrashedError):
        results(None, calls, jobs=1)


def test_stopping_ends_running_calls_and_leaves_the_workers_fit_for_more(place, tmp_path):
    stop, hang = threading.Event(), python(f"os.mkdir('{tmp_path}/%d' % os.getpid()) or time.sleep(600)")
    threading.Thread(target=lambda: (wait_until(lambda: len(os.listdir(tmp_path)) == 2), stop.set())).start()
    with pytest.raises(StoppedError), start_workers(*place, stop) as workers:
        dict(workers.run(dict.fromkeys(range(20), hang)))
    assert results(place[1], {0: partial(pow, 3, 2)}) == {0: 9}
    assert [psutil.pid_exists(int(name)) for name in os.listdir(tmp_path)] == [False, False]


def test_results_are_fetched_only_by_the_thread_that_reads_them(dask, monkeypatch):
    threads, fetch = set(), cluster.Cluster._result
    monkeypatch.setattr(cluster.Cluster, "_result", lambda *args: threads.add(threading.get_ident()) or fetch(*args))
    assert results(dask.address, {0: partial(pow, 3, 2)}) == {0: 9}
    assert threads == {threading.get_ident()}  # in Dask's callback thread, a fetch could outlast the client and hang


def test_a_worker_without_our_folder_says_so(dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with start_workers(None, dask.address, threading.Event()) as workers:
        tmp_path.rmdir()
        with pytest.raises(TruelagError, match=f"lab.json: cannot read it.*which has no folder {tmp_path}"):
            dict(workers.run({0: partial(Profile.load, Path("lab.json"))}))


WALK = """
import time, numpy as np
state = []
def run(profile, seed):  # not safe for threads
    state[:] = [np.random.default_rng(seed).normal(profile["action"].delays_s[0])]
    time.sleep(0.01)
    return {"fell": bool(state[0] > 1), "x": state[0]}
"""


def test_a_sweep_on_a_cluster_equals_a_local_one_and_sees_an_edit(dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PROFILE.save("lab.json")
    sweep = ("sweep", "lab.json", "--policy", "walk:run", "--delays", "0,1s", "--scales", "1", "--seeds", 8, "--force")
    (tmp_path / "walk.py").write_text(WALK + "def run(profile, seed): raise RuntimeError('old')")
    assert "RuntimeError at " in cli(*sweep, "-o", "out", "--scheduler", dask.address, status=2).stderr
    (tmp_path / "walk.py").write_text(WALK)
    assert cli_json(*sweep, "-o", "out", "--scheduler", dask.address) == cli_json(*sweep, "-o", "out")


def test_a_worker_with_other_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PROFILE.save("lab.json")
    (tmp_path / "walk.py").write_text(WALK)
    task = Task("walk.py:run", Path("lab.json"), "action")
    call = task.shared_files().checked(run_trial, task, Trial(task.policy, "scale", 1, 0))
    (tmp_path / "walk.py").write_text(WALK.replace("> 1", "> 2"))
    with pytest.raises(TruelagError, match=r"a worker on \S+ sees another version"):
        results(None, {0: call}, jobs=1)
    os.remove("lab.json")
    with pytest.raises(TruelagError, match=r"a worker on \S+ cannot read the files \(lab.json: .* the same paths"):
        results(None, {0: call}, jobs=1)


@pytest.mark.posix
def test_a_signal_to_the_whole_process_group_is_a_stop_and_no_crash(tmp_path):
    PROFILE.save(tmp_path / "lab.json")
    (tmp_path / "walk.py").write_text("import os, signal\ndef run(profile, seed): os.killpg(0, signal.SIGTERM)")
    few = "--delays", "0", "--scales", "1", "--seeds", "1"  # so that all are submitted before the signal
    sweep = (*TRUELAG, "sweep", "lab.json", "--policy", "walk:run", *few, "--jobs", "1", "-o", "out")
    done = subprocess.run(sweep, cwd=tmp_path, start_new_session=True, capture_output=True, text=True)
    assert (done.returncode, "out: stopped with" in done.stderr) == (2, True), done.stderr


def test_clusters_in_trouble(empty, tmp_path, monkeypatch):
    square = {0: partial(pow, 3, 2)}
    monkeypatch.setattr(cluster, "NO_WORKERS_S", 0.3)
    with pytest.raises(TruelagError, match="has had no workers"):
        results(empty.address, square)
    monkeypatch.undo()

    worker = empty.worker("sys.modules['truelag'] = None")
    with pytest.raises(TruelagError, match=r"the worker tcp://127\S+ cannot import truelag .* Install truelag"):
        results(empty.address, square)
    worker.kill()

    empty.worker()
    monkeypatch.setattr(cluster, "__version__", "99")
    with pytest.raises(TruelagError, match=r"has truelag \d.* Install truelag 99"):
        results(empty.address, square)
    monkeypatch.undo()

    # The first attempt kills its Dask worker, and the other worker runs it again.
    empty.worker()
    once = python(
        f"os.path.exists('{tmp_path}/died') or (os.mkdir('{tmp_path}/died'), os.kill(os.getppid(), 9), time.sleep(60))"
    )
    assert results(empty.address, {0: once}) == {0: True}

    monkeypatch.chdir(tmp_path)
    PROFILE.save("lab.json")
    (tmp_path / "walk.py").write_text(f"import os, time; os.kill({empty.scheduler.process.pid}, 9); time.sleep(60)")
    sweep = ("sweep", "lab.json", "-o", "out", "--policy", "walk:run", "--scheduler", empty.address)
    assert "the scheduler went away" in refusal(*sweep)


@pytest.mark.parametrize(
    ("address", "jobs", "message"),
    [
        ("tcp://127.0.0.1:{port}", None, "cannot connect"),
        ("carrier://127.0.0.1:{port}", None, "cannot connect"),
        ("tcp://127.0.0.1", None, "cannot connect"),
        ("", None, "needs an address"),
        ("tcp://127.0.0.1:{port}", 2, "Give one of them"),
    ],
)
def test_wrong_addresses(extra, monkeypatch, address, jobs, message):
    extra("distributed")
    monkeypatch.setattr(cluster, "CONNECT_S", 0.3)
    with pytest.raises(TruelagError, match=message):
        results(address.format(port=labs.free_port()), {}, jobs)
