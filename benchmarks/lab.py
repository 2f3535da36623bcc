"""Benchmark a large lab on one machine, and a long watch. `python benchmarks/lab.py measure` or `watch` runs one."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from harness import TRUELAG, Targets, serving, truelag_json

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from labs import free_port, lasting, on_loopback, probes, toml

HOSTS, SECONDS = 16, 60
SAMPLES, WATCH_HZ = 10_000_000, 7000


def measure(targets, folder):
    """Measure 16 hosts with two links each, and check that nearly every probe is sent."""
    names = [f"host{at}" for at in range(HOSTS)]
    hosts = on_loopback(*names)
    pairs = [(name, names[(at + step) % HOSTS]) for at, name in enumerate(names) for step in (1, 5)]
    links = probes(**{f"{one}-{other}": (one, other) for one, other in pairs})
    with contextlib.ExitStack() as agents:
        for host in list(hosts.values())[1:]:
            host |= {"reach": "agent", "agent_port": free_port(socket.SOCK_STREAM)}
            agents.enter_context(serving(*TRUELAG, "agent", "--listen", f"{host['address']}:{host['agent_port']}"))
        (folder / "lab.toml").write_text(toml({"hosts": hosts, "probes": links, "phases": lasting(f"{SECONDS}s")}))
        began = time.monotonic()
        streams = truelag_json("measure", folder / "lab.toml", "-o", folder / "run")["streams"]
        took = time.monotonic() - began

    def per_link(part, key):
        return np.array([streams[f"{link}/{part}"][key] for link in links])

    sent = per_link("send_lateness", "count") / (100 * SECONDS)
    print(f"{HOSTS} hosts and {len(links)} links at 100 Hz for {SECONDS} s, in {took:.0f} s with the report")
    print(f"  sent {sent.mean():.3%}, and {sent.min():.3%} on the worst link; lost {per_link('rtt', 'lost').sum()}")
    for part in ("send_lateness", "rtt", "rtt_wire"):
        p50, p99 = (np.median(per_link(part, key)) * 1e6 for key in ("p50_s", "p99_s"))
        print(f"  {part} of the median link: p50 {p50:.0f} µs, p99 {p99:.0f} µs")
    targets.at_most("percent of probes not sent", 100 * (1 - sent.mean()), 0.1)


def watch(targets, folder):
    """Check that a long watch's memory and disk use stay bounded. The rate nearly fills two cores, so it stalls too."""
    link = {"from": "a", "target": "b", "rate": WATCH_HZ}
    lab = {"hosts": on_loopback("a", "b"), "probes": {"link": link}, "budgets": {"link/rtt": {"max": "5ms"}}}
    (folder / "lab.toml").write_text(toml(lab))
    options = ("-o", folder / "watch", "--window", "5s", "--keep", "200MB", "--metrics", "off", "--json")
    log, windows, counts, sizes, disk = folder / "watch/windows.jsonl", 0, [0], [], 0
    lost = 0
    with serving(*TRUELAG, "watch", folder / "lab.toml", *options) as program:
        while counts[-1] < SAMPLES and program.poll() is None:
            time.sleep(5)
            lines = log.read_text().split("\n")[windows:-1] if log.exists() else []
            windows += len(lines)
            trips = [json.loads(line)["streams"]["link/rtt"] for line in lines]
            lost += sum(one["lost"] for one in trips)
            counts.append(counts[-1] + sum(one["count"] + one["lost"] for one in trips))
            own = psutil.Process(program.pid)
            sizes.append(sum(process.memory_info().rss for process in (own, *own.children(recursive=True))) / 1e6)
            du = subprocess.run(["du", "-sb", folder / "watch"], capture_output=True, text=True)
            disk = max(disk, int(du.stdout.split()[0]) / 1e6)
        program.terminate()
        incidents = json.loads(program.communicate()[0])["incidents"]
    tenths = [np.median(part) for part in np.array_split(sizes, 10)]
    print(f"A watch of {counts[-1]:,} probes, {lost:,} of them lost, in {windows} windows with {incidents} incidents")
    print("  MB in all its processes, by tenth:", *(f"{size:.0f}" for size in tenths))
    targets.at_most("memory in the last tenth, over that in the second", tenths[-1] / tenths[1], 1.05)
    targets.at_most("MB of disk", disk, 200)


if __name__ == "__main__":
    targets = Targets()
    for part in (measure, watch):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(targets, Path(scratch))
    targets.exit()
