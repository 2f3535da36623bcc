"""Act as a camera whose frames are `AGE_MS` old when it hands them on, with no screen.

    camera_peer.py RATE_HZ AHEAD_MS               writes grey frames of `SIZE` to standard output
    camera_peer.py RATE_HZ AHEAD_MS TOPIC...      publishes them on ROS topics that are named after their encodings

With AHEAD_MS, the screen is on another host, whose clock is that far ahead. On ROS, every fifth image is a repeat.
"""

import itertools
import sys
import time

import av
import numpy as np

from truelag.probes.video.codes import draw_code, host_id
from truelag.wire.timecode import CELLS, Code

AGE_MS, STEP_MS, SIZE = 100, 15, (400, 112)


def frames(rate_hz, ahead_ms):
    """Yield the wall time of each frame's exposure in ns, and its image."""
    for exposed_ns in itertools.count(time.time_ns(), round(1e9 / rate_hz)):
        newest, row = (exposed_ns // 10**6 + ahead_ms) // STEP_MS, np.full((28, 100), 255, np.uint8)
        for number in range(newest - CELLS + 1, newest + 1):
            left = 3 + 24 * (number % CELLS)
            row[3:24, left : left + 21] = draw_code(Code(number * STEP_MS, STEP_MS, 999, 0, host_id() ^ bool(ahead_ms)))
        time.sleep(max(exposed_ns + AGE_MS * 10**6 - time.time_ns(), 0) / 1e9)
        yield exposed_ns, row.repeat(4, axis=0).repeat(4, axis=1)


def publish(source, topics):
    import rclpy
    from sensor_msgs.msg import CompressedImage, Image

    rclpy.init()
    node = rclpy.create_node("camera")
    jpeg = av.CodecContext.create("mjpeg", "w")
    jpeg.width, jpeg.height, jpeg.pix_fmt = *SIZE, "yuvj420p"
    publishers = {
        name: node.create_publisher(CompressedImage if name == "/jpeg" else Image, name, 30) for name in topics
    }
    for index, (exposed_ns, fresh) in enumerate(source):
        if index % 5 != 4:
            image, (compressed,) = fresh, jpeg.encode(av.VideoFrame.from_ndarray(fresh, format="gray"))
        for name, publisher in publishers.items():
            if name == "/jpeg":
                message = CompressedImage(format="bgr8; jpeg compressed bgr8", data=bytes(compressed))
            else:
                data = image.repeat(3, axis=1).tobytes()
                message = Image(encoding=name[1:], width=SIZE[0], height=SIZE[1], step=3 * SIZE[0], data=data)
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(exposed_ns, 10**9)
            publisher.publish(message)


if __name__ == "__main__":
    rate_hz, ahead_ms, *topics = sys.argv[1:]
    if topics:
        publish(frames(float(rate_hz), int(ahead_ms)), topics)
    for _, image in frames(float(rate_hz), int(ahead_ms)):
        sys.stdout.buffer.write(image.tobytes())
        sys.stdout.flush()
