"""List every parser and listener as a fuzz target. Whatever bytes one gets, it must return or raise TruelagError."""

from __future__ import annotations

import json
import shutil
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import checkpoint_configs
import listeners
import policy_replies
import rtps_packets
import seeds
import switches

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
from truelag.wire.rtps.observer import Observer
from truelag.wire.timecode import parse_code


class Target(NamedTuple):
    """Describe one function to fuzz, and its valid inputs."""

    call: Callable[[bytes, Path], object]  # takes the input, and a folder to write in
    seeds: Callable[[], list[bytes]]
    corpus: str = ""  # a pattern for more seeds, among the real recordings

    def accepts(self, data: bytes, folder: Path) -> bool:
        """Run the target on one input, and return False if it is refused with TruelagError."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", truelag.TruelagWarning)
                warnings.simplefilter("error", RuntimeWarning)
                self.call(data, folder)
        except truelag.TruelagError:
            return False
        return True


def _file_target(read: Callable[[Path], object], name: str = "input") -> Callable[[bytes, Path], object]:
    """Return a target that writes its input to a file of this name, and calls `read` on that."""

    def call(data: bytes, folder: Path) -> object:
        (folder / name).write_bytes(data)
        return read(folder / name)

    return call


def _observe(data: bytes, folder: Path) -> None:
    """Give each part of the input to the RTPS codec as a datagram. Its rows must fit int64, and its details JSON."""
    observer = Observer(lambda _, *row: struct.pack(f"{len(row)}q", *row), keep_joints=True)
    for index, message in enumerate(data.split(seeds.PART)):
        for frame in rtps_packets.frames(message[:60_000], identification=index):
            observer.add_frame(frame, rtps_packets.ETHERNET, index, seeds.NOW_NS)
    observer.finish()
    json.dumps(observer.describe())


def _run_file_target(files: list[Path]) -> Callable[[bytes, Path], None]:
    """Return a target whose input replaces one of these files, in a copy of its run. The last byte says which."""

    def call(data: bytes, folder: Path) -> None:
        file = files[sum(data[-1:]) % len(files)]
        run = shutil.copytree(file.parent, folder / file.parent.name, dirs_exist_ok=True)
        (run / file.name).write_bytes(data[:-1])
        with warnings.catch_warnings():
            if file.suffix == ".npy":  # nothing tells a damaged record from a true one, and its sums may overflow
                warnings.simplefilter("ignore", RuntimeWarning)
            _analyse_source(run)

    return call


def _analyse_source(source: Path, join: Path | None = None) -> None:
    """Load and analyse a source, as `stats --json` and `clock --json` do."""
    run = truelag.load(source, join=join)
    if run.clock_log is not None:
        json.dumps(assess_run(run).to_json(), allow_nan=False)
    if run:
        json.dumps(analyse(run).to_json(), allow_nan=False)


def _join(data: bytes, folder: Path) -> None:
    """Split the input into two tables, and join them."""
    sendings, _, arrivals = data.partition(seeds.PART)
    (folder / "sendings").write_bytes(sendings)
    (folder / "arrivals").write_bytes(arrivals)
    _analyse_source(folder / "sendings", folder / "arrivals")


def _signals(path: Path) -> None:
    """Read a table's second column as a signal."""
    read_signals(str(path), ["2"], None, None, STAMP)


def _profile(path: Path) -> None:
    """Load a profile, and serialise it again."""
    to_json(truelag.Profile.load(path))


def _lab(path: Path) -> None:
    """Load a lab file beside the files that it refers to, and make its plans."""
    shutil.copytree(seeds.FORMATS / "lab-1", path.parent, dirs_exist_ok=True)
    load_lab(path).plans()


def _sweep(path: Path) -> None:
    """Resume a sweep from its journal."""
    manifest = shutil.copy(seeds.FORMATS / "sweep-1/sweep.json", path.parent)
    Journal(path.parent, json.loads(Path(manifest).read_text())["timing"], {}, force=False)


def _watch(path: Path) -> None:
    """Resume a watch from its stored state."""
    Alerts(Store(path.parent, 10**9, print), say=len).resume()


_MANIFESTS = [run / MANIFEST for run in seeds.RUNS]
_VIDEO_FILES = [seeds.FORMATS / "video-1" / name for name in (MANIFEST, "frames.npy")]
_SOURCE = _file_target(_analyse_source)

TARGETS = {
    "table": Target(_SOURCE, seeds.tables, "traces/*.[ct]*"),
    "join": Target(_join, seeds.joined_tables),
    "signals": Target(_file_target(_signals), seeds.signal_tables),
    "lists": Target(
        _file_target(lambda path: read_signals(str(path), ["action"], None, None, STAMP)), seeds.joint_lists
    ),
    "candump": Target(_SOURCE, seeds.can_logs),
    "packed": Target(_SOURCE, seeds.packed_tables),
    "sheet": Target(lambda data, folder: _SOURCE(seeds.as_workbook(data), folder), seeds.sheets),
    "parquet": Target(_SOURCE, seeds.parquet_files),
    "ping": Target(_SOURCE, seeds.pings, "ping/*"),
    "tool": Target(_SOURCE, seeds.tools_output, "*/cyclictest*"),
    "bag": Target(_SOURCE, seeds.bag_files, "bags/*/*"),
    "capture": Target(_SOURCE, seeds.captures, "*/*.pcap*"),
    "dds": Target(_SOURCE, seeds.dds_captures),
    "rtps": Target(_observe, seeds.rtps_messages),
    "daemon": Target(_SOURCE, seeds.daemon_logs, "[np]tp/*"),
    "manifest": Target(_run_file_target(_MANIFESTS), lambda: seeds.numbered(_MANIFESTS)),
    "array": Target(_run_file_target(seeds.ARRAYS), lambda: seeds.numbered(seeds.ARRAYS)),
    "video": Target(_run_file_target(_VIDEO_FILES), lambda: seeds.numbered(_VIDEO_FILES)),
    "timecode": Target(
        lambda data, _: parse_code(data.decode("latin-1")), lambda: [b"7118000000001230150600000742424251"]
    ),
    "profile": Target(_file_target(_profile), lambda: seeds.files("tests/formats/profile-*", "configs/profiles/*")),
    "lab": Target(
        _file_target(_lab), lambda: seeds.files("tests/formats/lab-*/lab.toml", "configs/labs/two-hosts.toml")
    ),
    "budget": Target(_file_target(load_budget), lambda: seeds.files("tests/formats/budget-*", "configs/budgets/*")),
    "key": Target(
        _file_target(lambda path: read_keys(path, AGENT)), lambda: seeds.files("tests/formats/lab-*/agent.key")
    ),
    "sweep": Target(_file_target(_sweep, "trials.jsonl"), lambda: seeds.files("tests/formats/sweep-*/trials.jsonl")),
    "watch": Target(_file_target(_watch, "watch.json"), lambda: seeds.files("tests/formats/watch-*/watch.json")),
    "yaml": Target(checkpoint_configs.read_yaml_file, checkpoint_configs.yaml_files, "**/*.yaml"),
    "metadata": Target(checkpoint_configs.read_metadata, checkpoint_configs.metadata_texts),
    "reflector": Target(listeners.reflect, seeds.stamp_requests),
    "replies": Target(listeners.take_replies, seeds.link_replies),
    "vicon": Target(listeners.follow_vicon, seeds.vicon_sessions, "mocap/vicon*/**/*.bin"),
    "natnet": Target(listeners.follow_natnet, seeds.natnet_sessions, "mocap/natnet*/**/*.bin"),
    "policy": Target(listeners.read_policy_frame, seeds.policy_frames),
    "openpi": Target(policy_replies.follow_openpi, policy_replies.openpi_sessions),
    "groot": Target(policy_replies.follow_groot, policy_replies.groot_replies),
    "zmq": Target(policy_replies.read_raw_reply, policy_replies.raw_replies),
    "observation": Target(policy_replies.send_observation, policy_replies.observations),
    "agent": Target(listeners.admit_request, seeds.agent_requests),
    "station": Target(listeners.gather, seeds.station_sessions),
    "switches": Target(switches.follow_threads, switches.seeds),
    "ring": Target(listeners.drain_ring, seeds.rings),
}
