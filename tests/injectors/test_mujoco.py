import sys

import numpy as np
import pytest
from lines import channel_of
from support import ROOT

from truelag import TruelagError

XML = """<mujoco><option timestep="0.002" integrator="{}"/>
<worldbody><body><joint name="j"/><geom size="0.1" pos="0.3 0 0"/></body></worldbody>
<actuator><motor joint="j"/></actuator>
<sensor><clock name="clock"/><jointpos name="angle" joint="j"/></sensor></mujoco>"""


@pytest.fixture(scope="module")
def mujoco(extra):
    return extra("mujoco")


@pytest.fixture
def adapter(mujoco):
    from truelag.injectors import mujoco as adapter

    return adapter


def world(mujoco, integrator="Euler"):
    model = mujoco.MjModel.from_xml_string(XML.format(integrator))
    return model, mujoco.MjData(model)


def test_each_sensor_and_the_policy_keep_their_own_rate_and_delay(mujoco, adapter):
    (model, data), calls, applied = world(mujoco), [], []
    sensors = {
        "clock": adapter.Sensor(channel_of([0.003])),
        "camera": adapter.Sensor(channel_of([0.05]), period=1 / 30, read=lambda data: data.time),
        "angle": adapter.Sensor(),
    }

    def policy(readings):
        calls.append((data.time, readings["clock"][0], readings["camera"], stepper.ages["camera"]))
        return [data.time]

    stepper = adapter.Stepper(model, data, policy, period=0.02, sensors=sensors, action=channel_of([0.01]))
    for _ in range(500):
        stepper.step()
        applied.append((data.time - 0.002 - data.actuator_force[0], stepper.ages["action"]))
    now, clock, camera, camera_age = np.array(calls[5:]).T
    np.testing.assert_allclose(now, np.arange(5, 50) * 0.02)
    np.testing.assert_allclose(now - clock, 0.004)
    frames = np.ceil(np.arange(30) / 30 / 0.002 - 1e-9) * 0.002
    np.testing.assert_allclose(camera, [frames[frames <= time - 0.05 + 1e-9].max() for time in now])
    np.testing.assert_allclose(now - camera, camera_age)
    np.testing.assert_allclose(applied[15:25], np.arange(0.01, 0.03 - 1e-9, 0.002)[:, None].repeat(2, 1))


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicitfast"])
def test_with_no_delay_it_is_mujocos_own_step(mujoco, adapter, integrator):
    (model, data), (_, plain) = world(mujoco, integrator), world(mujoco, integrator)
    stepper = adapter.Stepper(
        model, data, lambda seen: 1 - seen["angle"], period=0.002, sensors={"angle": adapter.Sensor()}
    )
    stepper.run(0.5)
    for _ in range(250):
        plain.ctrl[:] = 1 - plain.qpos
        mujoco.mj_step(model, plain)
    assert data.qpos[0] == plain.qpos[0] != 0


def test_a_reset_forgets_and_a_curriculum_takes_effect(mujoco, adapter):
    model, data = world(mujoco)
    stepper = adapter.Stepper(model, data, lambda _: 1, period=0.002, action=channel_of([0.02]), initial=-1, scale=2)
    for wanted in (20, 5):
        assert sum(stepper.step() or data.ctrl[0] == -1 for _ in range(30)) == wanted
        stepper.randomise(scale=0.5)
        stepper.reset()


def test_mistakes(mujoco, adapter):
    for options, action, message in (
        ({"period": 0.001}, 0, "period must be in seconds"),
        ({"sensors": {"angel": adapter.Sensor()}}, 0, "Did you mean 'angle'"),
        ({"sensors": {"angle": channel_of([0])}}, 0, "must be a Sensor"),
        ({"action": "action"}, 0, "takes one channel"),
        ({}, [1, 2], "2 numbers for 1 controls"),
        ({}, None, "must be numbers"),
    ):
        with pytest.raises(TruelagError, match=message):
            adapter.Stepper(*world(mujoco), lambda _, action=action: action, **{"period": 0.02, **options}).step()


def test_the_pretrained_g1_walks_and_falls_from_80_ms(mujoco, corpus, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "examples"), *sys.path])
    import g1

    assert g1.walk(corpus / "g1", None) == (False, pytest.approx(9.24, abs=0.01))
    assert [g1.walk(corpus / "g1", channel_of([delay]))[0] for delay in (0.06, 0.08)] == [False, True]
