"""Run a real reflector behind the emulator, both on loopback, each in a process of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from truelag.core.profile import Profile
from truelag.injectors.relays.udp import Relay
from truelag.probes.link.reflector import Reflector
from truelag.system.address import Address
from truelag.system.worker import Parent, Worker
from truelag.timesync.host_clock import FaultyClock

_ANY_PORT = Address("127.0.0.1", 0)

Parameters = Mapping[str, Mapping[str, float]]

WIFI_LIKE: Parameters = {
    "forward": {
        "base_s": 0.0015,
        "jitter_s": 0.0005,
        "stall_every_s": 1.0,
        "stall_length_s": 0.03,
        "loss": 0.003,
        "loss_burst": 2,
        "seed": 1,
    },
    "back": {
        "base_s": 0.0012,
        "jitter_s": 0.0004,
        "stall_every_s": 4.0,
        "stall_length_s": 0.25,
        "loss": 0.002,
        "seed": 2,
    },
}
"""A Wi-Fi link. Retries cause jitter and short stalls, and scans for access points cause a long stall every 4 s."""

UNSYNCHRONISED: Mapping[str, float] = {"offset_s": 2.5, "skew_ppm": 60, "step_s": -0.4, "step_after_s": 12}
"""A robot's clock that no daemon steers, and that is stepped during the recording."""


@contextlib.contextmanager
def emulated_link(parameters: Parameters, clock: Mapping[str, float] | None = None) -> Iterator[Address]:
    """Start the link, and yield the address to probe.

    `parameters` describe the channels `forward` and `back`. `clock` describes the reflector's `FaultyClock`.
    """
    with Worker(_run_reflector, clock=clock) as reflector:
        target = next(iter(reflector))["address"]
        with Worker(_run_relay, parameters=parameters, target=target) as relay:
            yield Address(*next(iter(relay))["address"])


def _run_reflector(parent: Parent, clock: Mapping[str, float] | None) -> None:
    reflector = Reflector(_ANY_PORT, clock=FaultyClock(**clock) if clock else None)
    parent.send({"address": reflector.address})
    reflector.serve(parent.stop)


def _run_relay(parent: Parent, parameters: Parameters, target: tuple[str, int]) -> None:
    profile = Profile.from_parameters(parameters)
    relay = Relay(_ANY_PORT, Address(*target), profile["forward"], profile["back"])
    parent.send({"address": relay.address})
    relay.serve(parent.stop)
