"""Check that any scene of a robot gives the same joints, PD loop and starting pose."""

import re

import numpy as np
import pytest
from checkpoints import driven_names, go2_config, load, quadruped_xml, standing, walk, write_export

from truelag import TruelagError

PARTS = ("hip", "thigh", "calf")
SDK_ORDER = [f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in PARTS]
POLICY_ORDER = [f"{leg}_{part}_joint" for part in PARTS for leg in ("FL", "FR", "RL", "RR")]
FLOOR = '<worldbody><geom type="plane" size="0 0 1"/></worldbody>'


def actuators(template, names=SDK_ORDER):
    return "".join(template.replace("/>", f' name="{name}" joint="{name}"/>') for name in names)


@pytest.fixture
def on(mujoco, write, tmp_path):
    """Return a function that loads a Go2's policy on a scene, given as text."""
    return lambda xml, metadata=None, hook=None, **changes: load(
        write_export(tmp_path, go2_config(**changes), metadata=metadata), write(xml, "scene.xml"), hook=hook
    )


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        ("", np.inf),
        ('<motor ctrlrange="-7 7"/>', 7),
        ('<motor gear="-4" ctrlrange="-1 1" forcerange="-2 2"/>', 4),
        ('<position kp="500" dampratio="1" ctrlrange="-.1 .1" forcerange="-6 6"/>', 6),
        ('<general dyntype="filter" dynprm=".1" forcerange="-5 5"/>', 5),
    ],
)
def test_any_actuators_become_the_pd_loop_with_their_torque_limits(on, mujoco, template, limit):
    robot, random = on(quadruped_xml(actuators=actuators(template))), np.random.default_rng(0)
    data, stiffness = standing(robot), 20 + np.array([SDK_ORDER.index(name) for name in POLICY_ORDER])
    errors, speeds = random.uniform(-0.6, 0.6, (2, 12))
    data.ctrl[robot.actuators] += errors
    data.qvel[robot.joint_dof] = speeds
    mujoco.mj_forward(robot.model, data)
    assert driven_names(robot) == POLICY_ORDER
    assert data.qfrc_actuator[robot.joint_dof] == pytest.approx((stiffness * errors - speeds / 2).clip(-limit, limit))
    assert bool(robot.assumptions) == (limit == np.inf)


def test_the_order_of_the_tree_prefixes_keyframes_defaults_and_other_objects_change_nothing(on):
    others = """<default><position kp="9" inheritrange="1" gear="3"/></default><option timestep=".002"/>
        <worldbody><body pos="2 0 1"><freejoint/><geom size=".1"/></body>
        <body pos="0 0 20"><joint name="unused"/><geom size=".1"/></body></worldbody>"""
    more = f"""<sensor><actuatorfrc actuator="FR_hip_joint"/><jointpos joint="FR_hip_joint"/></sensor>
        <keyframe><key name="home" ctrl="{"1 " * 13}"/></keyframe>{FLOOR}"""
    motors = actuators('<position inheritrange="0"/>', [*POLICY_ORDER[::-1], "unused"])
    other = quadruped_xml(("RR", "FR", "RL", "FL"), actuators=motors, more=more).replace(
        "<worldbody>", f"{others}<worldbody>", 1
    )
    expected = walk(on(quadruped_xml(more=FLOOR)), 0.2)
    for prefix in ("robot/", "go2_"):
        robot = on(re.sub(r'"([FR][LR]_\w+)_joint', rf'"{prefix}\1', other))
        assert (robot.base_qpos, robot.base_dof, robot.base_body) == (8, 7, 3)
        assert walk(robot, 0.2) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("more", "floor_m"),
    [
        ("", 0),
        (FLOOR, 0),
        ('<worldbody><geom type="plane" size="0 0 1" pos="0 0 1.5"/></worldbody>', 1.5),
        ('<worldbody><geom type="box" size="5 5 1" pos="0 0 -1.5"/></worldbody>', -0.5),
    ],
)
def test_the_robot_starts_on_the_floor(on, mujoco, more, floor_m):
    robot = on(quadruped_xml(more=more))
    data = standing(robot)
    mujoco.mj_forward(robot.model, data)
    assert data.geom_xpos[robot.model.geom_bodyid > 0, 2].min() - 0.02 == pytest.approx(floor_m, abs=1e-4)
    assert np.count_nonzero(robot.model.geom_bodyid == 0) == 1


def test_obstacles_are_mentioned(on):
    stairs = "".join(f'<geom type="box" size=".1 1 .1" pos="{x} 0 0"/>' for x in (1, 2))
    assert "2 obstacles" in on(quadruped_xml(more=f"{FLOOR}<worldbody>{stairs}</worldbody>")).assumptions[-1]


def test_the_physics_step_divides_the_period(on):
    assert on(quadruped_xml(more='<option timestep=".003"/>')).model.opt.timestep == pytest.approx(0.02 / 7)


def test_driven_joints_that_the_policy_lacks_are_held_and_passive_ones_are_not(on, mujoco):
    arm = '<body pos="0 0 .1"><joint name="NAME" axis="0 1 0"/><geom pos=".2 0 0" size=".01" mass=".1"/></body>'
    xml = quadruped_xml(actuators=actuators("<motor/>", [*SDK_ORDER, "hand"]))
    robot = on(xml.replace("<freejoint/>", "<freejoint/>" + arm.replace("NAME", "hand") + arm.replace("NAME", "tail")))
    data = standing(robot)
    mujoco.mj_step(robot.model, data, 200)
    assert abs(data.joint("hand").qpos[0]) < 0.01 < 0.3 < abs(data.joint("tail").qpos[0])


def test_an_unknown_robot_follows_its_actuators_and_says_so_unless_its_joints_are_named(on, write):
    def renamed(text):
        return text.replace("thigh", "upper")

    xml, expected = (
        renamed(quadruped_xml(actuators=actuators('<motor ctrlrange="-9 9"/>'))),
        [*map(renamed, POLICY_ORDER)],
    )
    robot = on(xml)
    assert driven_names(robot) == expected
    assert "order of the scene's actuators" in robot.assumptions[0]
    in_tree_order = renamed(quadruped_xml(actuators=actuators('<motor ctrlrange="-9 9"/>', sorted(SDK_ORDER))))
    hook = write(renamed(f"SETUP = {{'joint_names': {SDK_ORDER}}}"), "hook.py")
    for robot in (on(in_tree_order, hook=hook), on(in_tree_order, {"joint_names": ",".join(expected)})):
        assert (driven_names(robot), robot.assumptions) == (expected, [])


def test_a_robot_with_the_g1s_names_in_another_sequence_is_not_taken_for_one(on):
    parts = ("hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_roll", "ankle_pitch")
    robot = on(quadruped_xml(("left", "right"), parts), joint_ids_map=list(range(12)))
    assert driven_names(robot)[4] == "left_ankle_roll_joint"


def test_a_default_angle_outside_its_joints_range_is_refused(on):
    with pytest.raises(TruelagError, match=r"joint 4 would be FL_calf_joint, whose range of -2\.70 to -0\.80 excludes"):
        on(quadruped_xml(), joint_ids_map=[3, 0, 9, 6, 5, 2, 11, 8, 4, 1, 10, 7])


def test_a_lopsided_default_pose_needs_the_joints_names(on, write):
    pose = [0] * 4 + [0.8, 0.5, 1, 1] + [-1.5] * 4
    with pytest.raises(TruelagError, match=r"fl_thigh would be 0\.80, and that of fr_thigh 0\.50.*joint_names"):
        on(quadruped_xml(), default_joint_pos=pose)
    robot = on(
        quadruped_xml(), default_joint_pos=pose, hook=write(f"SETUP = {{'joint_names': {SDK_ORDER}}}", "hook.py")
    )
    assert robot.start_qpos[robot.joint_qpos].tolist() == pose


def test_a_joint_map_that_contradicts_the_networks_metadata_is_refused(on):
    assert driven_names(on(quadruped_xml(), {"joint_names": ",".join(POLICY_ORDER)})) == POLICY_ORDER
    with pytest.raises(TruelagError, match=r"joint 0 would be fl_hip, but the network's metadata says FR_hip_joint"):
        on(quadruped_xml(), {"joint_names": ",".join(SDK_ORDER)})


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("<mujoco>", "cannot be simulated: .*XML"),
        (quadruped_xml(more='<asset><mesh file="gone.stl"/></asset>'), r"cannot be simulated: .*gone\.stl"),
        (quadruped_xml().replace("<freejoint/>", ""), "has no robot with a floating base"),
        (quadruped_xml().replace("<geom", '<geom contype="0" conaffinity="0"'), "cannot be simulated: no geom"),
        (quadruped_xml(("FL", "FR", "RL")), "its robot has 9 driven joints, and .* has 12 with no names"),
        (quadruped_xml(("FL", "FR", "RL", "RR", "fl")), "the joint fl_hip .* among FL_hip_joint, fl_hip_joint"),
    ],
    ids=range(6),
)
def test_a_scene_that_cannot_serve_is_refused(on, xml, message):
    with pytest.raises(TruelagError, match=rf"scene\.xml: {message}"):
        on(xml)
