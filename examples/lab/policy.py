"""Serve a policy over ZeroMQ. Inference takes 4 ms, and one time in fifty it stalls for 80 ms more."""

import itertools
import struct
import time

import world

import truelag

INFERENCE_S, STALL_S, STALL_EVERY = 0.004, 0.08, 50
requests = itertools.count(1)


def act(request):
    frame, *state = struct.unpack("<q3d", request)
    loop.mark("inference", frame)
    time.sleep(INFERENCE_S + STALL_S * (next(requests) % STALL_EVERY == 0))
    loop.mark("command", frame)
    return struct.pack("<qd", frame, world.speed_for(*state))


with truelag.Loop("policy", period=world.STEP_S * world.STEPS_PER_REQUEST) as loop:
    print(flush=True)
    truelag.serve_policy(act, "tcp://*:5555")
