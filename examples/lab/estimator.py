"""Run the workstation's ROS 2 node, which makes a state from each Vicon frame in 2 ms."""

import socket
import struct
import time

import rclpy
import world
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import JointState

import truelag
from truelag.wire import vicon

COMPUTE_S = 0.002


def frames(host):
    """Yield each frame's number and each subject's x in metres, as Vicon's SDK would."""
    server, decoder = socket.create_connection((host, vicon.PORT)), vicon.Decoder()
    server.sendall(vicon.offer(vicon.NEEDED) + vicon.request_push())
    with server.makefile("rb") as stream:
        while True:
            payload = stream.read(vicon.payload_length(stream.read(vicon.HEAD.size)))
            if frame := decoder.take(payload):
                poses = (block for kind, block in vicon.blocks(payload) if kind == vicon.SEGMENTS)
                yield frame.number, [struct.unpack_from("<d", pose, 12)[0] / 1000 for pose in poses]


rclpy.init()
publisher = rclpy.create_node("estimator").create_publisher(JointState, "/state", qos_profile_sensor_data)
with truelag.Loop("estimator", period=world.FRAME_S) as loop:
    print(flush=True)
    last = None
    for number, (cart, wand) in frames("10.9.0.2"):
        loop.mark("pose", number)
        time.sleep(COMPUTE_S)
        state = JointState(name=["cart", "wand"], position=[cart, wand])
        state.velocity = [0.0, 0.0 if last is None else (wand - last) / world.FRAME_S]
        state.header.frame_id, last = str(number), wand
        loop.mark("estimate", number)
        publisher.publish(state)
