"""The link probe beside irtt, ping and sockperf: loopback, 1 kHz, 256 bytes, one tool at a time.

CPU is all of the client's, from its start to its printed results. Turns alternate, and each figure is their median.
"""

import json
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from harness import TRUELAG, Targets, free_port, serving

import truelag

SECONDS, TURNS, RATE, SIZE = 30, 3, 1000, 256


def client(*command):
    """Its output and its share of a core."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout, (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / SECONDS


def figures(rtts_s, sent, cpu):
    return [*np.nanpercentile(rtts_s, [50, 99]) * 1e6, 100 * sent / (SECONDS * RATE), 100 * cpu]


def probe_command(port, folder, seconds):
    options = ["--rate", RATE, "--size", SIZE, "--duration", seconds, "-o", folder / "run", "--force"]
    return list(map(str, [*TRUELAG, "probe", f"127.0.0.1:{port}", *options]))


def with_truelag(folder, port):
    with serving(*TRUELAG, "reflect", "--listen", f"127.0.0.1:{port}"):
        _, cpu = client(*probe_command(port, folder, SECONDS))
    run = truelag.load(folder / "run")
    return {
        f"truelag {name}": figures(run[name].to_pandas().delay_s, len(run[name]), cpu) for name in ("rtt_wire", "rtt")
    }


def with_irtt(folder, port):
    address, log = f"127.0.0.1:{port}", folder / "irtt.json"
    with serving("irtt", "server", "-b", address, "-i", "0"):
        _, cpu = client("irtt", "client", "-Q", "-i", "1ms", "-l", SIZE, "-d", f"{SECONDS}s", "-o", log, address)
    trips = json.loads(log.read_text())["round_trips"]
    return {"irtt": figures([trip["delay"].get("rtt", np.nan) / 1e9 for trip in trips], len(trips), cpu)}


def with_ping(folder, port):
    output, cpu = client(
        "ping", "-i", 1 / RATE if psutil.Process().uids().real == 0 else 0.002, "-s", SIZE, "-w", SECONDS, "127.0.0.1"
    )
    (folder / "ping.txt").write_text(output)
    stream = truelag.load(folder / "ping.txt")["rtt"]
    return {"ping": figures(stream.to_pandas().delay_s, len(stream), cpu)}


def with_sockperf(folder, port):
    where = ["-i", "127.0.0.1", "-p", port]
    with serving("sockperf", "server", *where):
        output, cpu = client("sockperf", "ping-pong", *where, "--mps", RATE, "-m", SIZE, "-t", SECONDS, "--full-rtt")
    p50, p99 = (float(re.search(rf"percentile {share}\.000 =\s*([\d.]+)", output)[1]) for share in (50, 99))
    sent = int(re.search(r"Total Run.*SentMessages=(\d+)", output)[1])
    return {"sockperf": [p50, p99, 100 * sent / (SECONDS * RATE), 100 * cpu]}


def memory_growth_mb(folder, port):
    """Of all the probe's and the reflector's processes, from the 10th second of a recording to the 70th."""
    with (
        serving(*TRUELAG, "reflect", "--listen", f"127.0.0.1:{port}") as reflector,
        serving(*probe_command(port, folder, 90)) as probe,
    ):
        parents = [psutil.Process(program.pid) for program in (reflector, probe)]
        processes = [process for parent in parents for process in (parent, *parent.children())]
        sizes = []
        for wait in (10, 60):
            time.sleep(wait)
            sizes.append(sum(process.memory_info().rss for process in processes) / 1e6)
    print(f"\nMemory: {sizes[0]:.1f} MB, and {sizes[1]:.1f} MB after {60 * RATE:,} more probes")
    return sizes[1] - sizes[0]


def main():
    if missing := [program for program in ("irtt", "ping", "sockperf") if not shutil.which(program)]:
        sys.exit(f"Not installed: {', '.join(missing)}. Debian's packages are irtt, iputils-ping and sockperf.")
    print(__doc__)
    turns = {}
    with tempfile.TemporaryDirectory() as folder:
        for measure in [with_truelag, with_irtt] * TURNS + [with_ping, with_sockperf]:
            for name, row in measure(Path(folder), free_port()).items():
                turns.setdefault(name, []).append(row)
        print(f"{'':18}{'p50 µs':>10}{'p99 µs':>10}{'sent %':>10}{'CPU %':>10}")
        rows = {name: np.median(results, axis=0) for name, results in turns.items()}
        for name, row in rows.items():
            print(f"{name:18}" + "".join(f"{value:10.2f}" for value in row))
        growth = memory_growth_mb(Path(folder), free_port())
    ours, irtt = rows["truelag rtt_wire"], rows["irtt"]
    targets = Targets()
    targets.at_most("rtt_wire over irtt's round trip, p50", ours[0] / irtt[0], 0.1)
    targets.at_most("rtt_wire over irtt's round trip, p99", ours[1] / irtt[1], 0.1)
    targets.at_most("percent of probes not sent, worst turn", 100 - min(row[2] for row in turns["truelag rtt"]), 0.1)
    targets.at_most("CPU over irtt's", ours[3] / irtt[3], 1)
    targets.at_most("memory growth, MB", growth, 1)
    targets.exit()


if __name__ == "__main__":
    main()
