"""Choose the channels of a profile that make up a control loop, and say which parts of its delay they hold."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from truelag.core.assumptions import DEAD_TIME, format_missing, lower_bound_in, plain_constants_in
from truelag.core.chain import ACTION, OBSERVATION
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.mix import Mix, mix
from truelag.core.profile import Profile
from truelag.core.stream_info import GLASS_TO_GLASS, without_wire_suffix
from truelag.core.units import MISSING

Coverage = Literal["profile", "partly", "given", "unknown"]
"""Where a part of the delay comes from: all or some of it from the profile, from the user, or from neither."""


class ControlLoop(NamedTuple):
    """Hold the channels that a message crosses once each, from the robot to the policy and back."""

    channels: dict[str, Channel]  # by direction: "observation", "action" or both
    left_out: list[Channel]  # the profile's other channels, except those of the same messages
    inference: Channel | None = None  # the policy's time to compute, where that has a channel beside the link's
    needs_choice: bool = False  # whether the profile gives this loop only with the channel that the user named

    def names(self) -> dict[str, str]:
        """Return the channels' names in the profile, by direction."""
        return {direction: channel.name for direction, channel in self.channels.items()}

    def inference_ns(self) -> int:
        """Return the mean delay of the separate channel of inference, or 0."""
        if self.inference is None:
            return 0
        delays_ns, shares = self.inference.distribution()
        return int(round(np.average(delays_ns, weights=shares), -5))

    def whole(self, added_ns: int = 0) -> dict[str, Channel]:
        """Return the channels by direction, each with an equal share of a constant and of any separate inference."""
        each_ns = (added_ns + self.inference_ns()) // len(self.channels)
        return {name: _longer(one, each_ns) if each_ns else one for name, one in self.channels.items()}

    def coverage(self) -> dict[str, Coverage]:
        """Return what the channels' labels show of the link, of inference and of the actuators' dead time."""
        parts = [part for channel in self.channels.values() for _, part in channel.parts]
        actions = [part for _, part in self.channels[ACTION].parts] if ACTION in self.channels else []
        no_inference = format_missing(["compute"])
        link: Coverage = "profile"
        if all(map(_is_inference, parts)):
            link = "unknown"
        elif self.is_one_direction or any(not bound.endswith(f"without {no_inference}") for bound in self.bounds()):
            link = "partly"
        timed = all(
            _is_inference(part) or (is_chains_action(part) and no_inference not in (part.assumed or ""))
            for part in actions
        )
        has_dead_time = any(
            all(DEAD_TIME in (part.assumed or "") for _, part in channel.parts) for channel in self.channels.values()
        )
        return {
            "link": link,
            "inference": "profile" if self.inference or (actions and timed) else "unknown",
            "dead_time": "profile" if has_dead_time else "unknown",
        }

    @property
    def is_one_direction(self) -> bool:
        """Return whether the only channel is a one-way delay."""
        return [one.kind for one in self.channels.values()] == ["one_way"]

    def bounds(self) -> list[str]:
        """Return the channels' labels that say what their capture did not show."""
        return list(dict.fromkeys(filter(None, map(lower_bound_in, self._assumptions()))))

    def constants(self) -> list[str]:
        """Return the amounts, as text, that `truelag profile --add` added without saying what they stand for."""
        return [amount for text in self._assumptions() for amount in plain_constants_in(text)]

    def _assumptions(self) -> list[str]:
        labels = (dict.fromkeys(part.assumed for _, part in channel.parts) for channel in self.channels.values())
        return [text for distinct in labels for text in distinct if text]


def control_loop(profile: Profile, chosen: Channel | None = None, direction: str = ACTION) -> ControlLoop:
    """Return the profile's control loop. `chosen` is a channel that the user named, to be used in `direction`."""
    loop = _find_loop(profile, chosen, direction)
    try:
        return loop._replace(needs_choice=loop.names() != _find_loop(profile, None, ACTION).names())
    except TruelagError:
        return loop._replace(needs_choice=True)


def _find_loop(profile: Profile, chosen: Channel | None, direction: str) -> ControlLoop:
    channels = {name: profile[name] for name in (OBSERVATION, ACTION) if name in profile}
    if not channels:
        channels = _unnamed_loop(profile, chosen, direction)
    elif chosen is not None and chosen.name not in channels and not _is_inference(chosen):
        channels.setdefault(direction, chosen)
    for whole in channels.values():
        if all(_is_part_of(one, whole) for one in channels.values()):  # a round trip is used once, on the action
            channels = {ACTION: whole}
    for channel in channels.values():
        if (channel.delays_ns == MISSING).all():
            raise TruelagError(f"Channel {channel.name!r} loses every message, so it has no delay. Record it again.")
    used = list(channels.values())
    others = [one for one in profile.values() if not any(one is own or _is_part_of(one, own) for own in used)]
    loop = ControlLoop({name: channels[name] for name in (OBSERVATION, ACTION) if name in channels}, others)
    timed = [one for one in others if _is_inference(one) and (one.delays_ns != MISSING).any()]
    if len(timed) != 1 or loop.coverage()["inference"] == "profile":
        return loop
    return loop._replace(inference=timed[0], left_out=[one for one in others if one is not timed[0]])


def _unnamed_loop(profile: Profile, chosen: Channel | None, direction: str) -> dict[str, Channel]:
    """Return the loop of a profile with no channel "observation" or "action": one channel, under its direction.

    That is the chosen channel, or the round trip of which it is one direction. With no choice, it is the only channel
    apart from inference and cameras, or the round trip of which all others are a part.
    """
    if not (candidates := [one for one in profile.values() if not is_camera(one)]):
        raise TruelagError(
            "This profile holds only a camera's delay, and none of the path from the robot's state to its motors. Give "
            f"profile[{next(iter(profile))!r}] to a DelayLine on your image observations: see docs/video.md."
        )
    links = [one for one in candidates if not _is_inference(one)] or candidates
    wanted = [chosen] if chosen is not None and chosen in links else links
    for whole in (*wanted, *links):
        if all(_is_part_of(one, whole) for one in wanted):
            return {ACTION: whole}
    if len(wanted) == 1:
        return {direction: wanted[0]}
    raise TruelagError(
        f"It is not clear which of the channels {', '.join(profile)} make up the control loop. Name them observation "
        "and action, as in `truelag profile SOURCE --channel observation=STREAM --channel action=STREAM`."
    )


def _is_part_of(channel: Channel, round_trip: Channel) -> bool:
    """Return whether a round trip holds a channel's delays: the same ones, or one direction of the same link probe."""
    if round_trip.kind != "round_trip":
        return False
    source, whole = (without_wire_suffix(one.parts[0][1].source or "") for one in (channel, round_trip))
    directions = [whole[: -len("rtt")] + name for name in ("forward", "back")] if whole.endswith("rtt") else []
    return source in directions or bool(round_trip.double_count_warning(channel))


def _is_inference(channel: Channel) -> bool:
    return channel.kind == "compute" or (channel.kind is None and channel.name == "inference")


def is_camera(channel: Channel) -> bool:
    """Return whether a channel was made from a video probe's delays."""
    return (channel.parts[0][1].source or "").endswith((f":{GLASS_TO_GLASS}", f"/{GLASS_TO_GLASS}"))


def is_chains_action(channel: Channel) -> bool:
    """Return whether a channel was made from a chain's action, which begins at the policy's tick."""
    return channel.kind == "one_way" and (channel.source or "").endswith((f":{ACTION}", f"/{ACTION}"))


def _longer(channel: Channel, added_ns: int) -> Channel:
    if isinstance(channel, Mix):
        weights, parts = zip(*channel.parts)
        return mix(channel.name, [_longer(part, added_ns) for part in parts], weights)
    delays_ns = np.where(channel.delays_ns == MISSING, MISSING, channel.delays_ns + added_ns)
    return replace(channel, delays_ns=delays_ns, parameters=None)
