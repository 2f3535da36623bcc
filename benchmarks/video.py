"""Measure whether one core reads 720p at 60 Hz, and how closely known delays are recovered."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from harness import Targets

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cameras import Camera
from support import Background, Namespace
from video_programs import H264, RTSP, THREE_FRAMES_LATE, Studio

import truelag

CAMERA = Camera(size=(1280, 720), yaw_deg=20, roll_deg=5, exposure_ms=12, readout_ms=14, blur_px=1.5, noise=4)
SECONDS = 30


def render_clip(path):
    """Write two seconds of rendered frames as H.264 at 8 Mbit/s, with a key frame each second."""
    source = ("-f", "rawvideo", "-pix_fmt", "gray", "-s", "1280x720", "-framerate", "60", "-i", "-")
    codec = ("-c:v", "libx264", "-tune", "zerolatency", "-b:v", "8M", "-g", "60", "-pix_fmt", "yuv420p")
    frames = b"".join(CAMERA.frame(1000 + index * 1000 / 60.1, index).tobytes() for index in range(120))
    subprocess.run(["ffmpeg", "-loglevel", "error", *source, *codec, path], input=frames, check=True)


def core_share(program):
    """Pin a program's threads and its children's to the last core, and return the share of it that they then take."""
    processes = [psutil.Process(program.process.pid), *psutil.Process(program.process.pid).children()]
    for thread in (thread for process in processes for thread in process.threads()):
        os.sched_setaffinity(thread.id, {os.cpu_count() - 1})
    used_s = -sum(sum(one.cpu_times()[:2]) for one in processes)
    time.sleep(SECONDS - 2)
    return (used_s + sum(sum(one.cpu_times()[:2]) for one in processes)) / (SECONDS - 2)


def measure_speed(studio, start, folder, targets):
    render_clip(folder / "clip.mp4")
    ffmpeg, url = (*studio.prefix, "ffmpeg", "-nostdin", "-loglevel", "fatal"), f"{studio.URL}/clip"
    sender = start(*ffmpeg, "-re", "-stream_loop", "-1", "-i", folder / "clip.mp4", "-c", "copy", *RTSP, url)
    studio.wait_for_streams(1)
    probe = studio.probe(url, "clip", "--duration", f"{SECONDS}s")
    probe.process.stderr.readline()
    share = core_share(probe)
    probe.result()
    peer = start(*ffmpeg, "-threads", "1", "-i", url, "-f", "null", "-")
    time.sleep(2)
    peer_share = core_share(peer)
    peer.kill()
    sender.kill()
    frames = truelag.load(folder / "clip").tables["frames"]
    missing = int(np.maximum(np.rint(np.diff(frames["stamp_ns"]) * 60e-9) - 1, 0).sum())
    print(f"720p at 60 Hz over RTSP: {len(frames):,} frames, with {share:.0%} of one core.")
    print(f"That is {share / peer_share:.1f} times ffmpeg's {peer_share:.0%} for decoding alone.")
    targets.at_most("frames skipped, missing or unreadable", np.count_nonzero(frames["codes"] <= 0) + missing, 0)


def measure_accuracy(studio, folder, targets):
    studio.show_timecode("--refresh", "999")
    studio.probe(studio.display, "grab", "--video-options", "format=x11grab,framerate=30", "--duration", "10s").result()
    run = truelag.load(folder / "grab")
    true_s = np.median(run.tables["frames"]["wall_ns"] - run.tables["frames"]["stamp_ns"]) / 1e9
    error_s = run["glass_to_glass"].ranked_ns.median() / 1e9 - true_s
    targets.at_most("error of p50 against the grabber's own timestamps, in ms", abs(error_s) * 1e3, 1000 / 60)

    studio.film(*H264, *RTSP, f"{studio.URL}/now", "-vf", THREE_FRAMES_LATE, *H264, *RTSP, f"{studio.URL}/late")
    studio.wait_for_streams(3)
    probes = [studio.probe(f"{studio.URL}/{name}", name, "--duration", f"{SECONDS}s") for name in ("now", "late")]
    now_s, late_s = (json.loads(probe.result()[0])["streams"]["glass_to_glass"]["p50_s"] for probe in probes)
    print(f"Xvfb through x264 and RTSP at 30 Hz: {now_s * 1e3:.1f} ms, and {late_s * 1e3:.1f} ms with 100 ms planted.")
    targets.at_most("error of the planted delay, in ms", abs(late_s - now_s - 0.1) * 1e3, 1000 / 60)


def main():
    targets = Targets()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:

        def start(*command, **options):
            program = Background(command, **options)
            stack.callback(program.kill)
            return program

        studio = Studio(Namespace(start, ["unshare", "-Urnm"]), start, Path(name))
        studio.serve_rtsp()
        measure_speed(studio, start, Path(name), targets)
        measure_accuracy(studio, Path(name), targets)
    targets.exit()


if __name__ == "__main__":
    main()
