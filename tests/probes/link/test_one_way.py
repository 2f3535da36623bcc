"""One-way streams, live, against clocks whose errors are known."""

import contextlib

import numpy as np
import pytest
from support import TRUELAG, cli, cli_json, codes, reflecting, refusal, wait_until

import truelag
from truelag.lab.emulated_link import emulated_link
from truelag.system.address import Address
from truelag.timesync.host_clock import WrongClock

pytestmark = pytest.mark.alone

CLOCK_CODES = {"clock-offset", "clock-drift", "clock-step", "tai-utc", "sim-time", "not-synchronised"}


def probe(address, tmp_path, *options, duration="3s"):
    result = cli_json("probe", address, "--rate", 200, "--duration", duration, "-o", tmp_path / "run", *options)
    return result, truelag.load(tmp_path / "run")


def answered(stream):
    return stream.to_pandas().dropna(subset=["delay_s"])


@pytest.mark.parametrize("size", [256, 44], ids=["steps seen directly", "bare stamps"])
def test_a_wrong_clock_behind_a_3_ms_and_1_ms_link(tmp_path, size):
    link = {"forward": {"base_s": 0.003, "loss": 0.02, "seed": 1}, "back": {"base_s": 0.001, "loss": 0.04, "seed": 2}}
    clock = {"offset_s": -86400, "skew_ppm": 100, "step_s": 5, "step_after_s": 5}
    with emulated_link(link, clock) as address:
        result, run = probe(address, tmp_path, "--size", size, duration="8s")
    streams = result["streams"]
    for name, floor in {"forward": 0.003, "back": 0.001, "forward_wire": 0.003, "back_wire": 0.001}.items():
        table = answered(run[name])
        assert np.all((table.low_s <= table.delay_s) & (table.delay_s <= table.high_s) & (table.high_s >= floor))
        assert table.low_s.median() <= floor
        assert streams[name]["kind"] == "one_way"
        assert streams[name]["error_bound_s"] == pytest.approx(
            np.maximum(table.delay_s - table.low_s, table.high_s - table.delay_s).max()
        )
        assert (table.high_s - table.low_s).median() < 1.1 * streams["rtt_wire"]["min_s"]
    np.testing.assert_allclose(
        answered(run["forward"]).delay_s.to_numpy() + answered(run["back"]).delay_s.to_numpy(),
        answered(run["rtt"]).delay_s,
    )
    assert streams["rtt"]["max_s"] < 4  # the step is in no delay
    assert 0 < streams["rtt"]["lost_forward"] <= streams["forward"]["lost"] < streams["back"]["lost"]
    summary = streams["forward"]["details"]["clock"]
    assert summary["offset_low_s"] - 0.002 < -86400 + 5 < summary["offset_high_s"]  # it has gained up to 2 ms
    assert {"clock-offset", "clock-step"} <= codes(result["findings"])
    assert sum("stepped forward by 5 s" in finding["message"] for finding in result["findings"]) == 1


def test_every_true_delay_is_inside_its_bounds(tmp_path):
    """Both clocks are made of this machine's raw one in a known way, so each true delay follows from the stamps."""
    clock = WrongClock(offset_s=1000, skew_ppm=-80, step_s=-0.0003, step_after_s=2)
    with reflecting(clock=clock) as reflector:
        _, run = probe(reflector.address, tmp_path, duration="4s")
    out = answered(run["forward"])
    sent = out.t1_ns.to_numpy(np.int64) - run.info["clocks"]["local"]["anchor_ns"]
    truth = (out.t2_ns.to_numpy(np.int64) - clock.anchor_ns) / (1 - 80e-6) - sent
    assert len(out) > 400
    assert min((truth - out.low_s * 1e9).min(), (out.high_s * 1e9 - truth).min()) > -2  # rounding


def test_wall_time_steps_back_5_s_here_and_no_period_or_delay_changes(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\n"
        "def time_ns(real=time.time_ns, at=time.monotonic() + 2):\n"
        "    return real() - 5 * 10**9 * (time.monotonic() > at)\n"
        "time.time_ns = time_ns\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with reflecting() as reflector:
        result, run = probe(reflector.address, tmp_path, duration="4s")
    (step,) = [finding for finding in result["findings"] if finding["code"] == "clock-step"]
    assert "this host's wall clock stepped back by 5 s" in step["message"]
    assert set(np.diff(run["send_lateness"].sent_ns)) == {5_000_000}
    assert all(0 <= stream["min_s"] <= stream["max_s"] < 4 for stream in result["streams"].values())


def test_a_healthy_link_raises_no_finding_about_clocks_and_shows_its_bound_everywhere(tmp_path):
    with reflecting() as reflector:
        result, _ = probe(reflector.address, tmp_path)
    assert not CLOCK_CODES & codes(result["findings"])
    assert cli("stats", tmp_path / "run").stdout.count("±") >= 4 * 6
    channels = ("--channel", "action=forward", "--channel", "observation=back")
    assert "±" in cli("profile", tmp_path / "run", *channels, "-o", tmp_path / "lab.json").stdout
    action = truelag.Profile.load(tmp_path / "lab.json")["action"]
    assert (action.kind, action.error_bound_s) == ("one_way", result["streams"]["forward"]["error_bound_s"])
    cli("report", tmp_path / "run", "-o", tmp_path / "report.html")
    assert "The way out usually took" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "allows for its clocks itself" in refusal("stats", tmp_path / "run", "--floor", "1ms")


def test_a_reflector_that_restarts_keeps_its_clock(tmp_path, start):
    with contextlib.ExitStack() as stack:
        address = Address(*stack.enter_context(reflecting()).address)
        program = start(*TRUELAG, "probe", address, "--duration", "1h", "-o", tmp_path / "run", "--json")
        wait_until(lambda: (tmp_path / "run/rtt.npy").exists() and (tmp_path / "run/rtt.npy").stat().st_size > 5000)
    with reflecting(port=address.port) as second:
        wait_until(lambda: second.answered > 50)
        program.interrupt()
    assert not CLOCK_CODES & codes(cli_json("stats", tmp_path / "run")["findings"])
