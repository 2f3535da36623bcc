"""Check what `truelag export` says to train with. test_export_snippets.py runs the code that it prints."""

import json

import numpy as np
import pytest
from chains import saved
from robots import POLICY, ROBOT, Shape, saved_capture, simulated
from support import ROOT, cli, cli_json, refusal

from truelag import Channel, Profile
from truelag.core.training.advice import advise
from truelag.core.training.control_loop import control_loop
from truelag.core.units import MS

WIRED = ROOT / "configs/profiles/wired.json"


def steady(name, delay_ms, kind="one_way", source=None):
    return Channel(name, np.full(100, delay_ms * MS), 10 * MS, kind=kind, source=source)


def advice_for(*channels, **added_ms):
    return advise(control_loop(Profile(channels)), {part: amount * MS for part, amount in added_ms.items()})


def recommended(*arguments, **options):
    return cli_json("export", *arguments, **options)["recommendation"]


def words(text):
    return " ".join(text.split())


def test_real_wifi_and_a_cable_get_different_answers(corpus, tmp_path):
    cli("profile", corpus / "wifi/scan_03.csv", "--split", "observation,action", "-o", tmp_path / "lab.json")
    wifi, cable = (recommended(path, "--format", "isaaclab", "--dt", "5ms") for path in (tmp_path / "lab.json", WIRED))
    longest = [one["simulators"]["isaaclab"]["built_in"]["settings"]["max_delay"] for one in (wifi, cable)]
    assert longest[0] >= 2 * longest[1] > 0
    assert ("focus" in wifi["replay_options"], "focus" in cable["replay_options"]) == (True, False)
    assert not wifi["needs_watchdog"]


def test_with_no_format_every_simulator_is_shown_and_the_step_is_said_to_be_assumed():
    printed = cli("export", WIRED).stdout
    for title in ("Isaac Lab", "mjlab", "MuJoCo", "legged_gym", "Gymnasium", "MuJoCo Playground", "JAX"):
        assert f"\n{title}, with replay:\n" in printed
    assert printed.count("an assumed physics step") == 3
    assert cli("export", WIRED, "--dt", "1ms").stdout.count("at a physics step of 1 ms") == 3
    for simulator in recommended(WIRED)["simulators"].values():
        assert all(f"    {line}\n" in printed for line in simulator["replay"].splitlines())


def test_one_recommendation_stands_beside_each_channels_nearest_settings():
    made = [
        cli_json("export", WIRED, "--format", "mjlab", *more)
        for more in (
            ("--dt", "5ms"),
            ("--dt", "5ms", "--channel", "observation"),
            ("--dt", "20ms", "--observation"),  # that is the policy step, so the range's step is assumed
        )
    ]
    assert [one["channel"] for one in made] == ["action", "observation", "observation"]
    assert list(made[0]) == ["format", "channel", "file", "usage", "settings", "loses", "recommendation"]
    assert made[0]["recommendation"] == made[1]["recommendation"] == made[2]["recommendation"]
    assert list(made[0]["recommendation"]["simulators"]) == ["mjlab"]
    assert cli("export", WIRED, "--format", "mjlab", "--dt", "5ms").stdout.startswith(made[0]["usage"] + "\n\nloses")


def test_the_one_call_is_given_only_if_it_would_choose_the_same_channels(tmp_path):
    code = recommended(WIRED, "--inference", "4ms", "--dead-time", "0ms")["simulators"]["mjlab"]["replay"]
    assert code.endswith(f'delay_task(cfg, "{WIRED}", inference=0.004, dead_time=0.0)')
    Profile([steady("imu", 5), steady("camera", 50)]).save(tmp_path / "lab.json")
    chosen = recommended(tmp_path / "lab.json", "--format", "mjlab", "--dt", "5ms", "--channel", "imu")
    assert chosen["simulators"]["mjlab"]["replay"].endswith('lab.json", "imu", **timing)')


RTT, FORWARD, BACK = (
    ("round_trip", "run:rtt"),
    ("one_way", "run:forward"),
    ("one_way", "run:back"),
)


@pytest.mark.parametrize(
    ("channels", "names"),
    [
        ([steady("observation", 20), steady("action", 40)], ["observation", "action"]),
        ([steady("observation", 20), steady("action", 40), steady("camera", 90)], ["observation", "action"]),
        ([steady("observation", 60, *RTT), steady("action", 60, *RTT)], ["action"]),
        ([steady("observation", 20, *BACK), steady("action", 60, *RTT)], ["action"]),
        ([steady("observation", 60, *RTT), steady("action", 40, *FORWARD)], ["observation"]),
        ([steady("forward", 40, *FORWARD), steady("rtt", 60, *RTT), steady("back", 20, *BACK)], ["rtt"]),
        ([steady("delay", 60, None)], ["delay"]),
        ([steady("rtt", 45, *RTT), steady("policy", 15, "compute")], ["rtt"]),
        ([steady("observation", 20), steady("action", 25), steady("inference", 15, None)], ["observation", "action"]),
    ],
)
def test_each_part_of_a_loop_of_60_ms_is_counted_once(channels, names):
    advice = advice_for(*channels)
    assert [one.name for one in advice.loop.channels.values()] == names
    assert advice.range_s == advice_for(steady("action", 60)).range_s
    replayed_s = sum(one.delays_s[0] + advice.replay_options["offset"][0] for one in advice.loop.channels.values())
    assert replayed_s == pytest.approx(0.06 + advice_for(steady("action", 60)).replay_options["offset"][0])


def test_what_is_left_out_or_missing_is_said():
    advice = advice_for(steady("action", 5), steady("camera", 90))
    notes = {label: finding.message for label, finding in advice.notes()}
    assert advice.covered() == "Channel 'action' holds part of the link."
    assert "other direction" in notes["missing"]
    assert "'camera'" in notes["left out"]
    assert "--inference 5ms --dead-time 5ms" in notes["add"]


def test_a_mix_is_covered_from_its_fastest_recording_to_its_slowest(tmp_path):
    Profile([steady("action", 10)]).mix(Profile([steady("action", 70)])).save(tmp_path / "mix.json")
    low, high = recommended(tmp_path / "mix.json", "--inference", "5ms")["range_s"]
    assert low <= 0.015 < 0.075 <= high


def test_added_delays_give_what_a_profile_with_them_gives(tmp_path):
    (tmp_path / "knee.json").write_text('{"dead_time_s": 0.012, "reliable": true}')
    (tmp_path / "log.csv").write_text("rtt_ms\n" + "".join(f"{4 + count % 3}\n" for count in range(300)))
    split = ("profile", "log.csv", "--period", "10ms", "--split", "observation,action")
    cli(*split, "-o", "plain.json", cwd=tmp_path)
    cli(*split, "--add", "action=knee.json", "--add", "action=8ms", "-o", "full.json", cwd=tmp_path)
    given = recommended("plain.json", "--inference", "8ms", "--dead-time", "knee.json", cwd=tmp_path)
    held = recommended("full.json", cwd=tmp_path)
    assert given["range_s"] == held["range_s"]
    assert given["replay_options"]["offset"] == pytest.approx(np.add(held["replay_options"]["offset"], 0.02 / 2))
    assert given["covers"] == {"link": "profile", "inference": "given", "dead_time": "given"}
    assert held["covers"] == {"link": "profile", "inference": "unknown", "dead_time": "profile"}
    assert "dead time and an added constant of 8 ms" in held["notes"][0]
    assert "counts it twice" in words(cli("export", "full.json", "--dead-time", "5ms", cwd=tmp_path).stdout)


def test_a_unitrees_profile_holds_inference_only_with_marks(tmp_path):
    session = simulated(Shape(republish_ms=2))
    for name, at in (("run", POLICY), ("robot", ROBOT)):
        saved_capture([session.state, session.command], tmp_path / name, at)
    saved(session.marks, tmp_path / "marks")

    def covered(*sources):
        cli("profile", *sources, "-o", "lab.json", cwd=tmp_path)
        covers = advise(control_loop(Profile.load(tmp_path / "lab.json")), {}).loop.coverage()
        return covers["link"], covers["inference"]

    assert covered("run") == ("partly", "unknown")
    assert covered("run", "robot") == ("profile", "unknown")
    assert covered("run", "marks") == ("partly", "profile")
    assert covered("robot", "marks") == ("profile", "profile")


def test_an_outage_calls_for_a_watchdog(tmp_path):
    delays = np.full(60_000, 0.005)
    delays[3000:3200] = np.nan
    profile = Profile.from_delays({"action": delays}, period=0.01)
    profile.save(tmp_path / "lab.json")
    said = "Outages of up to 2 s are too long to train for: the robot needs a watchdog"
    assert said in advise(control_loop(profile), {}).summary()
    assert f"warning {said}" in words(cli("export", tmp_path / "lab.json").stdout)
    assert recommended(tmp_path / "lab.json")["range_s"][1] < 0.1
    assert "watchdog" not in advise(control_loop(Profile.load(WIRED)), {}).summary()


def test_a_very_wide_range_is_advised_against():
    crowded = Profile.load(WIRED.with_name("crowded-wifi.json"))
    assert "Prefer replay" in advise(control_loop(crowded), {}).summary()
    assert "Prefer replay" not in advise(control_loop(Profile.load(WIRED)), {}).summary()


def test_a_delay_of_seconds_is_not_replayed_as_loss():
    assert advice_for(steady("action", 10), inference=1500).replay_options["max_delay"] > 3


def test_a_name_stays_text_in_the_code(tmp_path, monkeypatch):
    name = "a\"'\n\x1b[2J\\é😀"
    monkeypatch.chdir(tmp_path)
    Profile([steady(name, 5)]).save(f"{name}.json")
    assert "\x1b" not in cli("export", f"{name}.json", cwd=tmp_path).stdout
    exec(recommended(f"{name}.json", cwd=tmp_path)["simulators"]["legged_gym"]["replay"], names := {})
    assert (names["timing"].profile, names["timing"].action) == (f"{name}.json", name)


def test_another_channels_fault_does_not_stop_an_export(tmp_path):
    Profile.from_delays({"action": [0.01], "observation": [np.nan]}, period=0.01).save(tmp_path / "lab.json")
    done = cli("export", tmp_path / "lab.json", "--format", "isaaclab", "--dt", "5ms", "--json")
    assert (json.loads(done.stdout)["settings"]["max_delay"], json.loads(done.stdout)["recommendation"]) == (2, None)
    assert "'observation' loses every message" in done.stderr
    assert "'observation' loses every message" in refusal("export", tmp_path / "lab.json")


def test_refusals(tmp_path):
    unnamed = Profile([steady("imu", 5), steady("camera", 50)])
    unnamed.save(tmp_path / "lab.json")
    for arguments, message in (
        ((tmp_path / "lab.json",), "which of the channels imu, camera make up the control loop. Name them"),
        ((WIRED, "--inference", "5"), "--inference: '5' is not a duration"),
        ((WIRED, "--dead-time", "1min"), "--dead-time must be from 0 to 10 s"),
        ((WIRED, "--dead-time", tmp_path / "lab.json"), "not what `truelag response --json`"),
        ((WIRED, "--channel", "action", "-o", tmp_path / "a.csv", "--inference", "5ms"), "do not change csv"),
    ):
        assert message in refusal("export", *arguments)
