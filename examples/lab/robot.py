"""Run the robot's 500 Hz loop, which steps MuJoCo in real time and queries the policy in every ninth cycle."""

import struct
import time

import mujoco
import numpy as np
import rclpy
import world
import zmq
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import JointState

import truelag

PERIOD_NS = round(world.STEP_S * 1e9)

model = mujoco.MjModel.from_xml_string(world.MODEL)
data = mujoco.MjData(model)
cart, exposures = world.open_shared_state()
rclpy.init()
node = rclpy.create_node("robot")
states = node.create_subscription(JointState, "/state", lambda _: None, qos_profile_sensor_data)
server = zmq.Context().socket(zmq.DEALER)
server.connect("tcp://10.9.0.4:5555")


def physics_step(due_ns):
    """Log the true age and error at `due_ns`, and step the physics with the latest command."""
    true_s = time.perf_counter() - (time.monotonic_ns() - due_ns) / 1e9
    if applied is not None:
        row = applied, true_s - exposures[applied % world.FRAMES_KEPT], world.wand_at(true_s) - data.qpos[0]
        truth.write(np.array(row, world.TRUTH).tobytes())
    mujoco.mj_step(model, data)
    cart[0] = data.qpos[0]


with truelag.Loop("robot", period=world.STEP_S) as loop, open("truth.bin", "wb") as truth:
    state = applied = None
    due_ns = request_ns = time.monotonic_ns()
    while True:
        time.sleep(max(due_ns - time.monotonic_ns(), 0) / 1e9)
        loop.tick(due_ns)
        while due_ns + PERIOD_NS <= time.monotonic_ns():  # the world goes on through cycles that are missed
            physics_step(due_ns)
            due_ns += PERIOD_NS
        while taken := states.handle.take_message(JointState, False):  # an executor would cost half of each cycle
            state = taken[0]
            loop.mark("state", frame := int(state.header.frame_id))
        if state and due_ns >= request_ns:
            request_ns = due_ns + world.STEPS_PER_REQUEST * PERIOD_NS
            loop.mark("request", frame)
            server.send_multipart([b"", struct.pack("<q3d", frame, *state.position, state.velocity[1])])
        while server.get(zmq.EVENTS) & zmq.POLLIN:
            if applied is None:
                print(flush=True)
            applied, data.ctrl[0] = struct.unpack("<qd", server.recv_multipart()[1])
            loop.mark("reply", applied)
        if applied is not None:
            loop.mark("motor", applied)
        physics_step(due_ns)
        due_ns += PERIOD_NS
