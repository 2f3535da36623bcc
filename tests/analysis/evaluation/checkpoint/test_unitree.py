"""Run Unitree's own policies, and configurations of the shapes that its projects write."""

import json
import shutil

import numpy as np
import pytest
from checkpoints import (
    driven_names,
    go2_config,
    load,
    quadruped_xml,
    standing,
    walk,
    weights_for,
    write_export,
    write_linear_onnx,
    write_motion_pt,
)

from truelag import TruelagError


@pytest.fixture(scope="module")
def motion_pt(mujoco, torch, corpus, tmp_path_factory):
    return write_motion_pt(corpus, tmp_path_factory.mktemp("g1") / "motion.pt")


def test_unitree_rl_labs_g1_walks_its_known_distance(g1):
    robot = load(*g1)
    assert np.hypot(*walk(robot)[:2]) == pytest.approx(9.58, abs=0.05)
    assert robot.start_qpos[2] == pytest.approx(0.785, abs=0.002)
    assert robot.command_ranges.tolist() == [[-0.5, 1.0], [-0.3, 0.3], [-0.2, 0.2]]
    assert robot.description == "ONNX with deploy.yaml: 29 joints at 50 Hz, 480 inputs, not recurrent"
    assert (robot.takes_command, robot.assumptions) == (True, [])


def test_unitree_rl_gyms_g1_walks_its_known_distance_and_a_reset_clears_its_memory(motion_pt, corpus):
    robot = load(motion_pt, corpus / "g1/g1_12dof.xml", corpus / "g1/g1.yaml")
    first = walk(robot, 1)
    assert walk(robot)[0] == pytest.approx(9.24, abs=0.05)
    assert walk(robot, 1).tolist() == first.tolist()
    assert robot.description == "TorchScript with unitree_rl_gym's YAML: 12 joints at 50 Hz, 47 inputs, recurrent"
    assert robot.assumptions == []


def test_deploy_reals_file_gives_the_same_walk_and_the_ranges(motion_pt, corpus, write):
    scene, simulated = corpus / "g1/g1_12dof.xml", corpus / "g1/g1.yaml"
    text = simulated.read_text().replace("simulation_dt: 0.002", "control_dt: 0.02")
    real = write(f"{text}\nleg_joint2motor_idx: {list(range(12))}\nmax_cmd: [0.8, 0.5, 1.57]", "real.yaml")
    robot = load(motion_pt, scene, real)
    assert walk(robot, 1) == pytest.approx(walk(load(motion_pt, scene, simulated), 1))
    assert robot.command_ranges[:, 1].tolist() == [0.8, 0.5, 1.57]


def test_a_policy_for_the_legs_walks_with_the_upper_body_held(motion_pt, corpus, g1):
    robot = load(motion_pt, g1[1], corpus / "g1/g1.yaml")
    assert walk(robot, 4)[0] > 1.5
    assert "does not drive 17" in robot.assumptions[0]


def test_a_scene_that_lacks_joints_is_refused_with_their_names(g1, corpus):
    with pytest.raises(TruelagError, match=r"has 12 joints, and lacks 17 of the 29 .*: waist_yaw, waist_roll, "):
        load(g1[0], corpus / "g1/g1_12dof.xml")


def test_a_sorted_joint_map_is_refused(g1, tmp_path):
    folder = shutil.copytree(g1[0], tmp_path / "policy", copy_function=shutil.copyfile)
    text = (folder / "params/deploy.yaml").read_text()
    (folder / "params/deploy.yaml").write_text(f"joint_ids_map: {list(range(29))}\n{text[text.index('step_dt') :]}")
    with pytest.raises(
        TruelagError, match=r"joint order does not match a Unitree G1\. .* left_hip_pitch would be -0\.10"
    ):
        load(folder, g1[1])


def test_the_gains_of_a_23_joint_g1_may_leave_out_its_absent_motors(g1, tmp_path):
    motors = [0, 6, 12, 1, 7, 15, 22, 2, 8, 16, 23, 3, 9, 17, 24, 4, 10, 18, 25, 5, 11, 19, 26]
    config = go2_config(
        joint_ids_map=motors, default_joint_pos=[0] * 23, damping=1, actions={"JointPositionAction": {}}
    )
    for stiffness in (sorted(motors), list(range(27))):
        robot = load(write_export(tmp_path, {**config, "stiffness": stiffness}, 78, 23), g1[1])
        assert robot.model.actuator_gainprm[:, 0].tolist() == motors
        assert driven_names(robot)[5:7] == ["left_shoulder_pitch_joint", "right_shoulder_pitch_joint"]


def test_the_h1s_motors_are_not_in_the_order_of_its_tree(mujoco, write, tmp_path):
    parts = ("hip_yaw", "hip_roll", "hip_pitch", "knee", "ankle")
    scene = write(quadruped_xml(("right", "left"), parts), "h1.xml")
    config = {"kps": list(range(10)), "kds": 1, "default_angles": 0, "num_actions": 10, "num_obs": 41, "cmd_scale": 1}
    config |= dict.fromkeys(("ang_vel_scale", "dof_pos_scale", "dof_vel_scale", "action_scale"), 1)
    policy = write_linear_onnx(tmp_path / "h1.onnx", 41, 10)
    for timing in (
        {"simulation_dt": 0.002, "control_decimation": 10},
        {"control_dt": 0.02, "leg_joint2motor_idx": [7, 3, 4, 5, 10, 8, 0, 1, 2, 11]},
    ):
        robot = load(policy, scene, write(json.dumps(config | timing), "h1.yaml"))
        assert driven_names(robot) == [f"{side}_{part}_joint" for side in ("left", "right") for part in parts]
        assert robot.model.actuator_gainprm[:, 0].tolist() == list(range(10))


def test_a_step_is_the_documented_sum(go2, mujoco, tmp_path):
    config = go2_config()
    config["observations"] |= {"base_lin_vel": {"scale": 2}, "gait_phase": {"params": {"period": 0.08}}}
    config["observations"]["joint_vel_rel"]["params"] = {"asset_cfg": {"joint_ids": [4, 1]}}
    config["actions"]["JointPositionAction"]["clip"] = [[-9, 9]] * 11 + [[-1.5, -1.5]]
    robot, random = load(write_export(tmp_path, config, 40), go2), np.random.default_rng(0)
    data, action, pose = standing(robot), np.zeros(12), np.array(config["default_joint_pos"])
    for phase in ([0, 1], [1, 0], [0, -1]):
        data.qpos, data.qvel, command = random.normal(size=19), random.normal(size=18), random.normal(size=3)
        data.qpos[3:7] /= np.linalg.norm(data.qpos[3:7])
        state, velocity = robot.read(data), np.zeros(6)
        mujoco.mj_forward(robot.model, data)
        mujoco.mj_objectVelocity(robot.model, data, mujoco.mjtObj.mjOBJ_XBODY, 1, velocity, 1)
        joints = [
            data.joint(f"{leg}_{part}_joint") for part in ("hip", "thigh", "calf") for leg in ("FL", "FR", "RL", "RR")
        ]
        gravity, angles = data.xmat[1].reshape(3, 3).T @ [0, 0, -1], [one.qpos[0] for one in joints] - pose
        terms = (
            velocity[:3],
            gravity,
            command,
            angles,
            joints[4].qvel,
            joints[1].qvel,
            action,
            2 * velocity[3:],
            phase,
        )
        action = np.concatenate(terms) @ weights_for(40, 12)
        data.qpos = data.qvel = 0  # the state is a copy
        assert robot.act(state, command) == pytest.approx([*(pose + action / 4)[:11], -1.5], abs=1e-5)


@pytest.mark.parametrize(("motors", "stops"), [([3, 4, 5, 0, 1, 2], True), ([3, 0, 4, 1, 5, 2], False)])
def test_the_gait_clock_is_zero_at_rest_in_unitree_rl_mjlab_alone(go2, tmp_path, motors, stops):
    pose = [-1 if motor % 3 == 2 else 0 for motor in motors]
    config = go2_config(joint_ids_map=motors, default_joint_pos=pose, actions={"JointPositionAction": {}})
    robot = load(
        write_export(tmp_path, {**config, "observations": {"gait_phase": {"params": {"period": 0.6}}}}, 2, 6), go2
    )
    state = robot.read(standing(robot))
    assert robot.act(state, np.array([0.09, 0, 0])).any() != stops
    assert robot.act(state, np.array([0, 0, 0.11])).any()
    assert any("stand_threshold" in one for one in robot.assumptions) == stops
    assert not robot.takes_command


def test_each_group_feeds_the_input_of_its_name(go2, tmp_path):
    groups = {"history": {"velocity_commands": {"history_length": 2}}, "now": {"projected_gravity": {"params": {}}}}
    config = go2_config(observations=groups, actions={"JointPositionAction": {}})
    robot = load(write_export(tmp_path, config, {"now": 3, "history": 6}), go2)
    targets = robot.act(robot.read(standing(robot)), np.array([1, 2, 3]))
    assert targets == pytest.approx([0, 0, -1, 1, 2, 3, 1, 2, 3] @ weights_for(9, 12), abs=1e-6)
    with pytest.raises(TruelagError, match=r"no input for the observation group 'history'.*: now, past"):
        load(write_export(tmp_path, config, {"now": 3, "past": 6}), go2)


def test_wheels_follow_velocity_targets(mujoco, write, tmp_path):
    config = go2_config(joint_ids_map=[0, 1, 2, 12], default_joint_pos=[0, 0, -1, 0.5], stiffness=20, damping=2)
    config["actions"] = {"JointVelocityAction": {"joint_ids": [3]}, "JointPositionAction": {"joint_ids": [0]}}
    scene = write(quadruped_xml(parts=("hip", "thigh", "calf", "wheel")), "go2w.xml")
    robot = load(write_export(tmp_path, config, 19, 2), scene)
    data = standing(robot)
    assert (driven_names(robot), data.ctrl.tolist()) == (["FR_wheel_joint", "FR_hip_joint"], [0, 0, -1, 0])
    data.ctrl[robot.actuators], data.qvel[robot.joint_dof] = 5, 1
    mujoco.mj_forward(robot.model, data)
    assert data.actuator_force[robot.actuators].tolist() == [2 * (5 - 1), 20 * 5 - 2]


@pytest.mark.parametrize(
    ("changes", "sizes", "message"),
    [
        ({}, (48, 12), r"45 observations \(base_ang_vel 3, .*, last_action 12\), but the network takes 48"),
        ({}, (45, 13), "describes 12 actions, but the network gives 13"),
        ({"stiffness": [20] * 11}, (), "stiffness has 11 values, .* a list of 12 numbers"),
        ({"default_joint_pos": [0, 0]}, (), r"default_joint_pos is \[0, 0\]. It must be a list of 12"),
        ({"joint_ids_map": [0] * 12}, (), "joint_ids_map has 12 values, .* different whole numbers"),
        ({"step_dt": None}, (), "step_dt is missing"),
        ({"actions": {"JointEffortAction": {}}}, (), "no action type 'JointEffortAction'"),
        ({"observations": {"joint_pos": {"scale": [1] * 3}}}, (), r"observations\.joint_pos\.scale .* list of 12"),
        ({"observations": {"gait_phase": {}}}, (), r"gait_phase\.params\.period is missing"),
        ({"observations": {"scan": {}, "foot": {}}}, (), r"unknown observation terms 'scan', 'foot'.*TERMS = \{'scan'"),
    ],
)
def test_a_mismatch_is_named(go2, tmp_path, changes, sizes, message):
    with pytest.raises(TruelagError, match=rf"(?s)deploy\.yaml: .*{message}"):
        load(write_export(tmp_path, go2_config(**changes), *sizes), go2)
