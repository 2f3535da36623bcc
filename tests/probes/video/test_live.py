"""Test on real programs: Xvfb, ffmpeg with x264, MediaMTX as the RTSP server, and rclpy. All run in a namespace."""

import json
import os
import re
import shutil
import signal
import time

import numpy as np
import pytest
from labs import Clock, lasting, toml
from support import ROOT, TRUELAG, cli_json, codes, refusal, wait_until
from video_programs import H264, RTSP, THREE_FRAMES_LATE, Studio

import truelag
from truelag.core.run import open_run
from truelag.core.units import MISSING, MS
from truelag.lab.agent.limits import Limits
from truelag.lab.protocol import encode_probe
from truelag.probes.registry import make_settings

pytestmark = pytest.mark.extra


@pytest.fixture
def studio(extra, namespace, start, tmp_path):
    for package in ("av", "pygame", "zxingcpp"):
        extra(package)
    if not all(map(shutil.which, ("Xvfb", "ffmpeg", "mediamtx"))):
        pytest.skip("needs Xvfb, ffmpeg and mediamtx")
    return Studio(namespace, start, tmp_path)


@pytest.mark.alone
def test_a_planted_delay_is_recovered_and_a_freeze_is_a_stall(studio, tmp_path):
    screen, _ = studio.show_timecode("--refresh", "999"), studio.serve_rtsp()
    encoder = studio.film(
        *H264, *RTSP, f"{studio.URL}/now", "-vf", THREE_FRAMES_LATE, *H264, *RTSP, f"{studio.URL}/late"
    )
    studio.wait_for_streams(2)
    probes = {name: studio.probe(f"{studio.URL}/{name}", name, "--duration", "7s") for name in ("now", "late")}
    for probe in probes.values():
        assert probe.process.stderr.readline().startswith("Recording")
    time.sleep(3)
    freeze(encoder, 0.7)
    time.sleep(1)
    freeze(screen, 0.7)
    now, late = (json.loads(probe.result()[0])["streams"]["glass_to_glass"] for probe in probes.values())

    half_a_frame_s = 1 / 60
    assert late["p50_s"] - now["p50_s"] == pytest.approx(0.1, abs=half_a_frame_s)
    assert now["details"]["video"]["frame_period_s"] == pytest.approx(1 / 30, rel=0.05)
    assert now["stalls"]["count"] >= 1
    assert now["age"]["max_s"] > 0.7
    assert now["details"]["video"]["screen_late"] > 15
    channel = cli_json("profile", tmp_path / "now", "--channel", "image=glass_to_glass", "-o", tmp_path / "lab.json")
    assert list(channel["channels"]) == ["image"]
    assert np.count_nonzero(truelag.Profile.load(tmp_path / "lab.json")["image"].delays_ns == MISSING) > 15
    assert re.match(r"Showed [\d,]+ codes\. \d+ were over a step late", screen.interrupt()[0])


def frames_read(run, prefix=""):
    """Return the connection's number for each frame with codes that a run holds so far."""
    frames = open_run(run).tables.get(f"{prefix}frames") if (run / "run.json").exists() else None
    return [] if frames is None else frames["connection"][frames["codes"] > 0]


def freeze(program, length_s):
    """Stop a program for this long."""
    program.process.send_signal(signal.SIGSTOP)
    time.sleep(length_s)
    program.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("output", "source", "options", "frames_held"),
    [
        ((*H264, *RTSP, f"{Studio.URL}/camera"), f"{Studio.URL}/camera", "rtsp_transport=udp", 0),
        (("-c:v", "mjpeg", "-f", "mpjpeg", "-listen", "1", "http://127.0.0.1:8080"), "http://127.0.0.1:8080", "", 0),
        ((*H264, "-f", "h264", "-listen", "1", "tcp://127.0.0.1:8080"), "tcp://127.0.0.1:8080", "format=h264", 0),
        ((*H264, "-f", "mpegts", "udp://127.0.0.1:8080?pkt_size=1316"), "udp://127.0.0.1:8080", "", 1),
    ],
    ids=["RTSP", "MJPEG over HTTP", "raw H.264", "MPEG-TS"],
)
def test_reading_holds_back_no_frame(studio, tmp_path, output, source, options, frames_held):
    """At 4 Hz, one frame of buffer would add 250 ms to every delay."""
    if "rtsp" in source:
        studio.serve_rtsp()
    studio.encode_peer(4, 0, "-g", "1", *output)
    studio.wait_for_streams(1) if "rtsp" in source else studio.wait_for_port(8080) if "-listen" in output else None
    studio.probe(source, "run", "--duration", "3s", *(("--video-options", options) if options else ())).result()
    stream = truelag.load(tmp_path / "run")["glass_to_glass"]
    assert stream.column("high_ns")[~stream.lost].min() >= 100 * MS
    assert stream.arrived_ns.min() < (100 + 250 * frames_held + 200) * MS


def test_a_lab_bounds_the_clock_of_a_screen_on_another_host(studio, start, tmp_path):
    studio.serve_rtsp()
    studio.encode_peer(15, 3_600_000, *H264, *RTSP, f"{studio.URL}/camera")
    start(*studio.prefix, *Clock(3600, 7, 0).words(), *TRUELAG, "reflect", "--listen", "127.0.0.2:8620").address()
    hosts = {
        "robot": {"address": "127.0.0.1", "reach": "local"},
        "laptop": {"address": "127.0.0.2", "reach": "reflector"},
    }
    camera = {"from": "robot", "target": "video:rtsp://any:secret@127.0.0.1:8554/camera"}
    lab = {
        "hosts": hosts,
        "probes": {
            "link": {"from": "robot", "target": "laptop"},
            "head": {**camera, "publisher": "laptop", "display_delay": "30ms"},
            "unnamed": camera,
        },
        "phases": lasting("5min"),
    }
    (tmp_path / "lab.toml").write_text(toml(lab))
    studio.wait_for_streams(1)
    measure = start(*studio.prefix, *TRUELAG, "measure", tmp_path / "lab.toml", "-o", tmp_path / "run", "--all")
    wait_until(lambda: all(len(frames_read(tmp_path / "run", f"{name}/")) > 25 for name in ("head", "unnamed")))
    measure.process.send_signal(signal.SIGINT)
    printed = measure.result(status=3)
    run = truelag.load(tmp_path / "run")
    head, unnamed = run["head/glass_to_glass"], run["unnamed/glass_to_glass"]
    assert head.column("high_ns")[~head.lost].min() >= 70 * MS
    assert head.arrived_ns.min() < 250 * MS
    assert head.error_bound_s > run["link/forward"].error_bound_s / 2 + 0.008
    assert unnamed.error_bound_s is None
    assert unnamed.arrived_ns.min() / 1e9 == pytest.approx(-3600, abs=0.5)
    texts = (*printed, *((tmp_path / "run" / name).read_text() for name in ("run.json", "report.html")))
    assert not any("secret" in text for text in texts)


def test_it_reconnects_and_keeps_the_gap(studio, tmp_path):
    studio.serve_rtsp()
    encoder = studio.encode_peer(15, 0, *H264, *RTSP, f"{studio.URL}/camera")
    studio.wait_for_streams(1)
    probe = studio.probe(f"{studio.URL}/camera", "run", "--duration", "5min")
    assert probe.process.stderr.readline().startswith("Recording")

    wait_until(lambda: len(frames_read(tmp_path / "run")) > 25)
    encoder.kill()
    time.sleep(1)
    studio.encode_peer(15, 0, *H264, *RTSP, f"{studio.URL}/camera")
    wait_until(lambda: np.count_nonzero(frames_read(tmp_path / "run")) > 25)
    result = json.loads(probe.interrupt()[0])
    assert "server-restart" in codes(result["findings"])
    assert result["streams"]["glass_to_glass"]["age"]["max_s"] > 1


def test_ros_topics(studio, start, ros_python, tmp_path):
    python, environment = (*studio.prefix, ros_python), {**os.environ, "PYTHONPATH": str(ROOT)}
    start(*python, ROOT / "tests/camera_peer.py", 20, 0, "/bgr8", "/jpeg", "/mono32", env=environment)
    raw, jpeg, depth = (
        start(*python, "-m", "truelag", "probe", target, "--duration", "4s", "-o", tmp_path / name, env=environment)
        for name, target in {"raw": "video:ros2:/bgr8", "jpeg": "video:/jpeg", "depth": "video:ros2:/mono32"}.items()
    )
    assert "its encoding is 'mono32'" in depth.result(status=2)[1]
    for name, probe in {"raw": raw, "jpeg": jpeg}.items():
        probe.result()
        run = truelag.load(tmp_path / name)
        stream, frames = run["glass_to_glass"], run.tables["frames"]
        rows = frames["time_ns"].searchsorted(stream.column("time_ns")[~stream.lost][1:-1])
        true_ns = (frames["wall_ns"] - frames["stamp_ns"])[rows]
        low_ns, high_ns = (stream.column(column)[~stream.lost][1:-1] for column in ("low_ns", "high_ns"))
        assert np.all((low_ns <= true_ns) & (true_ns <= high_ns))
        assert stream.info.video.repeated == pytest.approx(len(frames) / 5, abs=3)


def test_without_codes_it_says_what_to_adjust_and_saves_a_frame(studio, extra, tmp_path):
    source = ("video:color=black:size=640x360:rate=10,realtime", "--video-options", "format=lavfi")
    line = refusal("probe", *source, "-o", tmp_path / "run", env={**os.environ, "TMPDIR": str(tmp_path)})
    assert "no time code could be read" in line
    assert "lens cap" in line
    with extra("av").open(line.rpartition("saved as ")[2]) as saved:
        assert next(saved.decode()).to_ndarray().shape == (360, 640)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (
            ("video:rtsp://me:secret@127.0.0.1:9/camera",),
            "rtsp://me:***@127.0.0.1:9/camera: cannot read it (Connection",
        ),
        (("video:/dev/video99",), "v4l2-ctl --list-devices"),
        (("video:nonesuch://127.0.0.1",), "lacks this protocol"),
        (("video:0", "--video-options", "video_size=640x480 framerate=30"), "Check the video options"),
        (("video:0", "--video-options", "format=mjpg"), "Check the video options"),
        (("video:clip.mp4",), "a recorded file has no times of receipt"),
        (("video:",), "TARGET should be like video:/dev/video0"),
        (("video:0", "--display-delay", "12"), "--display-delay must be a duration of up to 1s"),
        (("video:0", "--video-options", "60fps"), "--video-options must be like"),
        (("video:ros2:/image", "--video-options", "framerate=5"), "Leave out the video options"),
    ],
)
def test_a_bad_source_is_one_error(studio, tmp_path, words, reason):
    assert reason in refusal("probe", *words, "-o", tmp_path / "run", setup=[studio.enter])


def test_an_agent_opens_no_camera():
    plan = {"probes": {"head": encode_probe(make_settings("video:0", {}))}}
    with pytest.raises(truelag.TruelagError, match="by ssh"):
        Limits(100, 10**6, 10**12, []).admit(plan)


def test_timecode_refuses_what_it_cannot_show(extra):
    extra("pygame")
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    words = ("timecode", "--refresh", "59.94")  # as a system's settings give it
    assert "Cannot open a window" in refusal(*words, env={**headless, "SDL_VIDEODRIVER": "offscreen"})
    assert "whole milliseconds" in refusal("timecode", "--step", "1ms")
