"""Every parser and listener of ours. Whatever bytes one gets, it returns or raises TruelagError."""

from __future__ import annotations

import json
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import listeners
import seeds

import truelag
from truelag.analysis.clocks.quality import assess_run
from truelag.analysis.evaluation.sweep.journal import Journal
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.gates.budget import load_budget
from truelag.core.profile import to_json
from truelag.core.recording import MANIFEST
from truelag.lab.agent.keys import AGENT, read_keys
from truelag.lab.lab_file import load_lab
from truelag.lab.watch.alerts import Alerts
from truelag.lab.watch.store import Store
from truelag.readers.signals import STAMP, read_signals


class Target(NamedTuple):
    take: Callable[[bytes, Path], object]  # the input, and a folder to write in
    seeds: Callable[[], list[bytes]]
    corpus: str = ""  # a pattern for more seeds, among the real recordings

    def accepts(self, data: bytes, folder: Path) -> bool:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", truelag.TruelagWarning)
                warnings.simplefilter("error", RuntimeWarning)
                self.take(data, folder)
        except truelag.TruelagError:
            return False
        return True


def _file(read: Callable[[Path], object], name: str = "input") -> Callable[[bytes, Path], object]:
    def take(data: bytes, folder: Path) -> object:
        (folder / name).write_bytes(data)
        return read(folder / name)

    return take


def _in_run(files: list[Path]) -> Callable[[bytes, Path], None]:
    """The input takes the place of one of these, in a copy of its run."""

    def take(data: bytes, folder: Path) -> None:
        file = files[sum(data[-1:]) % len(files)]
        run = shutil.copytree(file.parent, folder / file.parent.name, dirs_exist_ok=True)
        (run / file.name).write_bytes(data[:-1])
        with warnings.catch_warnings():
            if file.suffix == ".npy":  # nothing tells a damaged record from a true one, and its sums may overflow
                warnings.simplefilter("ignore", RuntimeWarning)
            _describe(run)

    return take


def _describe(source: Path, join: Path | None = None) -> None:
    """As `stats --json` and `clock --json` do."""
    run = truelag.load(source, join=join)
    if run.clock_log is not None:
        json.dumps(assess_run(run).to_json(), allow_nan=False)
    if run:
        json.dumps(analyse(run).to_json(), allow_nan=False)


def _join(data: bytes, folder: Path) -> None:
    sendings, _, arrivals = data.partition(seeds.PART)
    (folder / "sendings").write_bytes(sendings)
    (folder / "arrivals").write_bytes(arrivals)
    _describe(folder / "sendings", folder / "arrivals")


def _signals(path: Path) -> None:
    read_signals(str(path), ["2"], None, None, STAMP)


def _profile(path: Path) -> None:
    to_json(truelag.Profile.load(path))


def _lab(path: Path) -> None:
    shutil.copytree(seeds.FORMATS / "lab-1", path.parent, dirs_exist_ok=True)
    load_lab(path).plans()


def _sweep(path: Path) -> None:
    manifest = shutil.copy(seeds.FORMATS / "sweep-1/sweep.json", path.parent)
    Journal(path.parent, json.loads(Path(manifest).read_text())["timing"], {}, force=False)


def _watch(path: Path) -> None:
    Alerts(Store(path.parent, 10**9, print), say=len).resume()


_MANIFESTS = [run / MANIFEST for run in seeds.RUNS]
_SOURCE = _file(_describe)

TARGETS = {
    "table": Target(_SOURCE, seeds.tables, "traces/*.[ct]*"),
    "join": Target(_join, seeds.joined_tables),
    "signals": Target(_file(_signals), seeds.signal_tables),
    "packed": Target(_SOURCE, seeds.packed_tables),
    "sheet": Target(lambda data, folder: _SOURCE(seeds.as_workbook(data), folder), seeds.sheets),
    "parquet": Target(_SOURCE, seeds.parquet_files),
    "ping": Target(_SOURCE, seeds.pings, "ping/*"),
    "tool": Target(_SOURCE, seeds.tools_output, "*/cyclictest*"),
    "bag": Target(_SOURCE, seeds.bag_files, "bags/*/*"),
    "capture": Target(_SOURCE, seeds.captures, "*/*.pcap*"),
    "daemon": Target(_SOURCE, seeds.daemon_logs, "[np]tp/*"),
    "manifest": Target(_in_run(_MANIFESTS), lambda: seeds.numbered(_MANIFESTS)),
    "array": Target(_in_run(seeds.ARRAYS), lambda: seeds.numbered(seeds.ARRAYS)),
    "profile": Target(_file(_profile), lambda: seeds.files("tests/formats/profile-*", "configs/profiles/*")),
    "lab": Target(_file(_lab), lambda: seeds.files("tests/formats/lab-*/lab.toml", "configs/labs/two-hosts.toml")),
    "budget": Target(_file(load_budget), lambda: seeds.files("tests/formats/budget-*", "configs/budgets/*")),
    "key": Target(_file(lambda path: read_keys(path, AGENT)), lambda: seeds.files("tests/formats/lab-*/agent.key")),
    "sweep": Target(_file(_sweep, "trials.jsonl"), lambda: seeds.files("tests/formats/sweep-*/trials.jsonl")),
    "watch": Target(_file(_watch, "watch.json"), lambda: seeds.files("tests/formats/watch-*/watch.json")),
    "reflector": Target(listeners.reflect, seeds.stamp_requests),
    "replies": Target(listeners.take_replies, seeds.link_replies),
    "vicon": Target(listeners.follow_vicon, seeds.vicon_sessions, "mocap/vicon*/**/*.bin"),
    "natnet": Target(listeners.follow_natnet, seeds.natnet_sessions, "mocap/natnet*/**/*.bin"),
    "policy": Target(listeners.read_policy_frame, seeds.policy_frames),
    "agent": Target(listeners.admit_request, seeds.agent_requests),
    "station": Target(listeners.gather, seeds.station_sessions),
    "ring": Target(listeners.drain_ring, seeds.rings),
}
