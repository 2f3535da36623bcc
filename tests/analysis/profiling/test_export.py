import shlex

import numpy as np
import pytest
from support import cli, cli_json, refusal

import truelag
from truelag import Profile

RANDOM = np.random.default_rng(0)
DELAYS = np.round(RANDOM.uniform(0.0051, 0.02, 20_000), 6)
DELAYS[5000:5040] = np.linspace(0.41, 0.02, 40)
DELAYS[[7, 100, 101, 102]] = np.nan


@pytest.fixture
def lab(tmp_path):
    Profile.from_delays({"action": DELAYS, "other": [0.011]}, period=0.01).save(tmp_path / "lab.json")
    return ("export", tmp_path / "lab.json", "--channel", "action")


def test_csv_reads_back_whole(lab, tmp_path):
    assert "loses" in cli(*lab, "-o", tmp_path / "a.csv").stdout
    table = truelag.load(tmp_path / "a.csv")["delay"].to_pandas()
    np.testing.assert_allclose(table.delay_s, DELAYS, rtol=0, atol=1e-9)
    assert set(np.diff(table.sent_ns)) == {10_000_000}


def test_parquet_has_nulls_for_losses(lab, tmp_path, extra):
    parquet = extra("pyarrow.parquet")
    cli(*lab, "-o", tmp_path / "a.parquet")
    column = parquet.read_table(tmp_path / "a.parquet")["delay_ns"]
    assert (str(column.type), column.null_count) == ("int64", 4)
    np.testing.assert_allclose(column.to_numpy() / 1e9, DELAYS, rtol=0, atol=1e-9)


def test_netems_table_keeps_a_tail_that_is_far_past_four_deviations(lab, tmp_path):
    made = cli_json(*lab, "-o", tmp_path / "lab.dist")
    words, table = shlex.split(made["usage"]), np.loadtxt(tmp_path / "lab.dist").ravel()
    mu, sigma = (int(word[:-2]) / 1e6 for word in words[words.index("delay") + 1 :][:2])
    assert np.abs(table).max() <= 32_767
    assert np.nanmax(DELAYS) > np.nanmean(DELAYS) + 20 * np.nanstd(DELAYS)
    shares = [0, 0.01, 0.5, 0.99, 1]
    np.testing.assert_allclose(
        np.quantile(mu + sigma * table / 8192, shares), np.nanquantile(DELAYS, shares), atol=2e-5
    )
    begins, ends = (float(word[:-1]) for word in words[-2:])
    assert (begins / (begins + ends), 100 / ends) == pytest.approx((4 / 20_000, 2), rel=1e-3)
    assert "2 stalls in 200 s, of up to 410 ms" in " ".join(made["loses"])


def test_tc_takes_the_line_and_the_table(lab, tmp_path, namespace):
    """As far as the kernel, which may have no netem."""
    line = cli_json(*lab, "-o", tmp_path / "a b" / "lab.dist")["usage"].removeprefix("sudo ").replace("DEVICE", "lo")
    assert namespace.run(f"{line} 2>&1 || true") in ("", "Error: Specified qdisc kind is unknown.\n")
    assert "No distribution data" in namespace.run(
        f"{line.replace('distribution lab', 'distribution no')} 2>&1 || true"
    )


def test_the_nearest_range_ignores_the_rare_tail_and_says_so(lab):
    made = cli_json(*lab, "--format", "isaaclab", "--dt", "5ms")
    assert made["settings"] == {"min_delay": 2, "max_delay": 4}
    assert "The 0.195% of delays that are over 20 ms, and up to 410 ms." in made["loses"]
    assert "The 0.02% of messages that are lost." in made["loses"]
    assert cli_json(*lab, "--format", "isaaclab", "--dt", "20ms", "--observation")["settings"]["delay_max_lag"] == 1


def test_mjlab_takes_its_settings_and_changes_the_lag_as_often(lab, extra, torch):
    from_mjlab = extra("mjlab.actuator").BuiltinPositionActuatorCfg
    settings = cli_json(*lab, "--format", "mjlab", "--dt", "5ms")["settings"]
    cfg = from_mjlab(target_names_expr=(".*",), stiffness=1, damping=1, **settings)
    buffer = extra("mjlab.utils.buffers").DelayBuffer(
        cfg.delay_min_lag, cfg.delay_max_lag, 500, hold_prob=cfg.delay_hold_prob
    )
    torch.manual_seed(0)
    lags = np.array([buffer.append(torch.full((500,), k)) or (k - buffer.compute()).numpy() for k in range(100)])[30:]
    assert np.unique(lags).tolist() == [2, 3, 4]
    assert np.mean(np.diff(lags, axis=0) != 0) == pytest.approx(2 / 3 / 2, abs=0.02)


def test_mujoco_takes_its_settings_and_delays_by_the_median(lab, extra):
    mujoco, motor = extra("mujoco"), cli(*lab, "--format", "mujoco", "--dt", "2ms").stdout.splitlines()[0]
    body = '<worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>'
    motor = motor.replace("...", 'joint="j"')
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{body}<actuator>{motor}</actuator></mujoco>")
    data = mujoco.MjData(model)
    for count in range(30):
        data.ctrl[0] = count
        mujoco.mj_step(model, data)
    assert count - data.actuator_force[0] == np.ceil(np.nanmedian(DELAYS) / 0.002)


def test_refusals_lose_nothing(lab, tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    for arguments, message in (
        ((*lab, "-o", tmp_path / "mine.csv"), "exists, so it stays"),
        ((*lab[:2], "-o", tmp_path / "a.csv"), "Name one with --channel: action, other"),
        ((*lab, "--format", "csv", "-o", tmp_path / "a.parquet"), "is named like parquet"),
        (lab, "Say which --format"),
        ((*lab, "--format", "csv"), "Name it with -o"),
        ((*lab, "--format", "mjlab"), "--dt 5ms"),
        ((*lab, "--format", "mjlab", "--dt", "5s"), "--dt is the seconds"),
        ((*lab, "--format", "netem", "-o", tmp_path / "a;b.dist"), "a plain name"),
    ):
        assert message in refusal(*arguments)
    assert (tmp_path / "mine.csv").read_text() == "mine"
