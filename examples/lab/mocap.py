"""Play the Vicon PC: 100 frames a second, each sent 3 ms after its exposure. No probe runs on this host."""

import itertools
import threading
import time

import world

from truelag.system.address import Address
from truelag.testing.vicon_server import ViconServer
from truelag.wire import vicon

PERIOD_NS, PROCESSING_NS = round(world.FRAME_S * 1e9), 3_000_000


def packets():
    """Yield each packet with its send time, in nanoseconds of this host's monotonic clock."""
    (cart, exposures), began_ns = world.open_shared_state(), time.monotonic_ns()
    for number in itertools.count(1):
        exposed_ns = began_ns + number * PERIOD_NS
        yield exposed_ns, b""  # nothing is sent, but the server waits until then
        exposures[number % world.FRAMES_KEPT] = true_s = time.perf_counter() - (time.monotonic_ns() - exposed_ns) / 1e9
        frame = vicon.Frame(number, PERIOD_NS, {"Data Processing": PROCESSING_NS}, {"cart": True, "wand": True})
        positions_mm = {"cart": (1000 * cart[0], 0, 0), "wand": (1000 * world.wand_at(true_s), 0, 0)}
        yield exposed_ns + PROCESSING_NS, vicon.encode_frame(frame, positions_mm)


server = ViconServer(Address("0.0.0.0", vicon.PORT), packets())
print(flush=True)
server.serve(threading.Event())
