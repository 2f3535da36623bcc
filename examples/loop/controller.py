"""Balance a simulated pendulum at 1 kHz, and record the controller's timing.

    truelag record -o run/ -- python controller.py [SECONDS [STALL_MS]]
    truelag check run/ --budget budget.toml

STALL_MS holds the policy up once, in cycle 1500, for the gate to catch.
"""

import math
import sys
import time

import truelag


def balance(seconds=5.0, stall_ms=0.0):
    """Run the controller, and return the pendulum's final angle in radians."""
    angle, speed = 0.2, 0.0
    with truelag.Loop("balance", period=0.001) as loop:
        planned_ns = time.monotonic_ns()
        for cycle in range(round(1000 * seconds)):
            planned_ns += 1_000_000
            time.sleep(max(planned_ns - time.monotonic_ns(), 0) / 1e9)
            loop.tick(planned_ns)
            with loop.span("policy"):
                torque = -40 * angle - 8 * speed
                if cycle == 1500 and stall_ms:
                    time.sleep(stall_ms / 1000)
            loop.mark("command", cycle)
            speed += 0.001 * (9.81 * math.sin(angle) + torque)
            angle += 0.001 * speed
    return angle


if __name__ == "__main__":
    print(f"The pendulum ended {abs(balance(*map(float, sys.argv[1:]))):.4f} rad from upright.")
