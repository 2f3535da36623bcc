"""Check what `delay_task` does to the configuration of each task that mjlab registers."""

import copy
import dataclasses
import importlib
import pickle
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from recipes import blocks

from truelag import Profile, TruelagError, TruelagWarning

G1 = "Mjlab-Velocity-Flat-Unitree-G1"
JOINTS = {"joint_pos", "joint_vel"}
WALKING = JOINTS | {"base_lin_vel", "base_ang_vel", "projected_gravity"}
# The terms that are sampled at the physics step, those that are interpolated, and those that the warning names.
# A task takes the first entry whose key is in its name.
EXPECTED = {
    "Cartpole": ({"cart_pos", "pole_angle", "cart_vel", "pole_vel"}, set(), []),
    "Velocity-Flat": (WALKING, set(), []),
    "Velocity-Rough": (WALKING, {"height_scan"}, []),
    "No-State-Estimation": (JOINTS | {"base_ang_vel"}, set(), ["motion_anchor_ori_b"]),
    "Tracking": (JOINTS | {"base_lin_vel", "base_ang_vel"}, set(), ["motion_anchor_pos_b", "motion_anchor_ori_b"]),
    "Yam-": (JOINTS, set(), ["goal_position", "camera/*"]),
    "Seg-Yam": (JOINTS, set(), ["goal_position", "camera/*"]),
    "Lift-Cube": (JOINTS | {"ee_to_cube"}, set(), ["cube_to_goal"]),
}


@pytest.fixture
def delay_task(extra, monkeypatch, tmp_path):
    extra("mjlab")
    from truelag.injectors import mjlab
    from truelag.injectors._tasks import term_choice

    monkeypatch.setattr(term_choice, "_printed", set())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Profile.from_delays({"action": [0.012], "observation": [0.004]}, period=1).save("lab.json")
    return mjlab.delay_task


@pytest.fixture
def cfg(delay_task):
    from mjlab.tasks.registry import load_env_cfg

    return load_env_cfg(G1)


def delayed(cfg, group="actor", option="channel"):
    """Return the names of a group's delayed terms whose settings have this option."""
    terms = cfg.observations[group].terms.items()
    return {name for name, term in terms if term and term.params.get("replay", {}).get(option)}


def test_every_registered_task(delay_task):
    from mjlab.tasks.registry import list_tasks, load_env_cfg

    assert len(list_tasks()) >= 12
    for task in list_tasks():
        sampled, interpolated, named = next(value for key, value in EXPECTED.items() if key in task)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            cfg = delay_task(load_env_cfg(task), "lab.json")
        assert [delayed(cfg, option="physics_step"), delayed(cfg, option="interpolate")] == [sampled, interpolated]
        assert not any(delayed(cfg, group) for group in cfg.observations if group != "actor")
        assert {action.replay["channel"] for action in cfg.actions.values()} == {"action"}
        assert len(caught) == bool(named)
        assert all(name in str(caught[0].message) for name in named)


def test_the_choice_and_the_ages_are_printed_once(delay_task, cfg, capsys):
    for _ in range(3):
        delay_task(copy.deepcopy(cfg), "lab.json", offset=0)
    printed = capsys.readouterr().out
    assert printed.count("truelag: replaying lab.json") == 1
    assert "5 ms: base_lin_vel, base_ang_vel, projected_gravity, joint_pos, joint_vel\n" in printed
    assert "left alone: actions, command (known on the policy's host); critic/* (privileged)\n" in printed
    assert re.search(r"observation, at the policy +5 ms +5 ms +5 ms", printed)

    Profile.from_delays({"action": [0.012], "observation": [0.008]}, period=1).save("lab.json")
    delay_task(cfg, "lab.json", offset=0)
    assert re.search(r"observation, at the policy +10 ms", capsys.readouterr().out)


def test_an_unknown_term_is_named_until_the_user_decides(delay_task, cfg, capsys):
    from mjlab.managers import ObservationTermCfg

    cfg.observations["actor"].terms |= {"odometry": ObservationTermCfg(func=len), "removed": None}
    with pytest.warns(TruelagWarning, match=r"did not delay odometry \(computed by len"):
        assert delayed(delay_task(copy.deepcopy(cfg), "lab.json")) == WALKING
    included = delay_task(copy.deepcopy(cfg), "lab.json", include="odometry", exclude=None)
    assert [delayed(included, option="physics_step"), delayed(included, option="interpolate")] == [
        WALKING,
        {"odometry"},
    ]
    assert "may keep state: odometry" in capsys.readouterr().out
    excluded = ["odometry", "actor/base_lin_vel", "actions/joint_pos"]
    delay_task(cfg, "lab.json", include=["critic/foot_height"], exclude=excluded)
    assert [delayed(cfg), delayed(cfg, "critic", "interpolate")] == [WALKING - {"base_lin_vel"}, {"foot_height"}]
    assert not hasattr(cfg.actions["joint_pos"], "replay")


def test_a_task_that_is_delayed_in_an_import_prints_and_warns_only_at_its_first_step(delay_task, capsys, monkeypatch):
    Path("registers_a_task.py").write_text(
        "from mjlab.tasks.registry import load_env_cfg\n"
        "from truelag.injectors.mjlab import delay_task\n"
        "cfg = delay_task(load_env_cfg('Mjlab-Lift-Cube-Yam'), 'lab.json')\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    with warnings.catch_warnings():
        warnings.simplefilter("error", TruelagWarning)
        event = importlib.import_module("registers_a_task").cfg.events["truelag"]
        env = SimpleNamespace(action_manager=SimpleNamespace(process_action=len))
        event.func(env, None, **event.params)
    assert not capsys.readouterr().out
    with pytest.warns(TruelagWarning, match="did not delay cube_to_goal"):
        env.action_manager.process_action([])
    assert "replaying lab.json" in capsys.readouterr().out


def test_an_initial_value_is_for_the_actions_only(delay_task, cfg):
    delay_task(cfg, "lab.json", initial=0.5)
    assert [cfg.actions["joint_pos"].replay["initial"], delayed(cfg, option="initial")] == [0.5, set()]


def test_a_critic_that_shares_the_actors_group_is_not_delayed(delay_task, cfg):
    cfg.observations["critic"] = cfg.observations["actor"]
    other_task = copy.copy(cfg)
    delay_task(cfg, "lab.json", physics_step=False)
    assert [delayed(cfg, option="interpolate"), delayed(cfg, "critic"), delayed(other_task)] == [WALKING, set(), set()]


def test_one_round_trip_delays_only_the_action(delay_task, cfg, capsys):
    delay_task(cfg, Profile.from_delays({"rtt": [0.01]}, period=1, kind="round_trip"))
    assert [cfg.actions["joint_pos"].replay["channel"], delayed(cfg)] == ["rtt", set()]
    assert "whole round trip" in capsys.readouterr().out


def test_the_tasks_own_delays_are_named(delay_task, cfg):
    cfg.scene.entities["robot"].articulation.actuators[0].delay_max_lag = 2
    cfg.observations["actor"].terms["joint_vel"].delay_max_lag = 1
    with pytest.warns(TruelagWarning, match="own on the actuators of 'robot', observation 'actor/joint_vel'"):
        delay_task(cfg, "lab.json")


def test_terms_that_were_delayed_by_hand_are_kept(delay_task, cfg):
    exec(blocks("Terms and curricula", "python")[0], {"cfg": cfg})
    by_hand = cfg.observations["actor"].terms["joint_vel"], cfg.actions["joint_pos"]
    delay_task(cfg, "lab.json")
    assert (cfg.observations["actor"].terms["joint_vel"], cfg.actions["joint_pos"]) == by_hand
    assert [delayed(cfg), delayed(cfg, "critic")] == [WALKING, set()]
    with pytest.raises(TruelagError, match=r"no term to delay.*delayed already"):
        delay_task(cfg, "lab.json")


def test_a_profile_in_memory_survives_copies_and_dumps(delay_task, cfg, extra):
    from mjlab.utils.os import dump_yaml

    delays = np.random.default_rng(0).uniform(0, 0.01, (2, 20_000))
    profile = Profile.from_delays(dict(zip(("action", "observation"), delays)), period=0.005).scaled(1.5, stalls=True)
    other = delay_task(copy.deepcopy(cfg), profile.scaled(2))
    delay_task(cfg, profile)
    dump_yaml(Path("env.yaml"), dataclasses.asdict(cfg.actions["joint_pos"]))
    assert Path("env.yaml").stat().st_size < 3000
    path = extra("yaml").unsafe_load(Path("env.yaml").read_text())["replay"]["profile"]
    assert path == pickle.loads(pickle.dumps(cfg.actions))["joint_pos"].replay["profile"]
    assert path != other.actions["joint_pos"].replay["profile"]
    assert np.array_equal(Profile.load(path)["action"].delays_ns, profile["action"].delays_ns)


def test_a_sweep_can_tell_which_channels_are_used(delay_task, cfg):
    from truelag.analysis.evaluation.sweep.trials import _TrackedProfile

    profile = _TrackedProfile(Profile.load("lab.json").values())
    delay_task(cfg, profile, exclude=["actor/*"])
    assert profile.read == {"action"}


def test_the_command_line_keeps_the_settings_and_can_override_them(delay_task, cfg):
    import mjlab
    import tyro

    delay_task(cfg, "lab.json")
    overrides = [
        "--actions.joint-pos.action.use-default-offset",
        "False",
        "--actions.joint-pos.replay.offset",
        "(0,1e-3)",
    ]
    parsed = tyro.cli(type(cfg), default=cfg, args=overrides, config=mjlab.TYRO_FLAGS)
    action = parsed.actions["joint_pos"]
    assert [action.action.use_default_offset, action.replay["offset"]] == [False, (0, 0.001)]
    assert pickle.loads(pickle.dumps(parsed.observations)) == cfg.observations


def test_mistakes_leave_the_configuration_as_it_was(delay_task, cfg, monkeypatch):
    before = copy.deepcopy((cfg.actions, cfg.observations))
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", "file")
    for make, message in (
        (lambda: delay_task(G1, "lab.json"), "configuration, not a str"),
        (lambda: delay_task(cfg, "lab.json", include=["joint_vell"]), "include: no term 'joint_vell'"),
        (lambda: delay_task(cfg, "lab.json", include=["command"], exclude=["actor/command"]), "in both"),
        (lambda: delay_task(cfg, "lab.json", scael=2), "no option 'scael'"),
        (lambda: delay_task(cfg, "lab.json", physicsstep=False), "mean 'physics_step'"),
        (lambda: delay_task(cfg, Profile.load("lab.json")), "XDG_CACHE_HOME: set that, or give a path"),
    ):
        with pytest.raises(TruelagError, match=message):
            make()
    assert (cfg.actions, cfg.observations) == before
