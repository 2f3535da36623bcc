"""Say what to train with: the recommendation for a control loop, what it covers, and what may be wrong with it."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from truelag.core.assumptions import ABOVE_FLOOR, HALF_ROUND_TRIP, LOWER_BOUND
from truelag.core.findings import Finding
from truelag.core.profile import Profile
from truelag.core.training.control_loop import ControlLoop
from truelag.core.training.recommendation import TRAINABLE_STALL_S, recommend
from truelag.core.units import SECOND, format_duration, format_share

MAX_ADDED_NS = 10 * SECOND
"""The longest inference or dead time that a user may add."""

_DEFAULT_MAX_DELAY_S = 1.0
_WIDE_S = 0.15  # a range of 160 ms trained badly in docs/evidence.md
_MIN_RATE_HZ = 9.5  # about a fifth of the usual rate of a policy
_PARTS = {"inference": "inference", "dead_time": "the actuators' dead time"}
_LINK = {"profile": ["the link"], "partly": ["part of the link"], "unknown": []}


def _as_flags(parts: list[str]) -> str:
    return " ".join(f"--{part.replace('_', '-')} 5ms" for part in parts)


class Advice(NamedTuple):
    """Hold the recommendation for a control loop, with the constant delays that the user added to it."""

    loop: ControlLoop
    added_s: Mapping[str, float]  # under "inference" and "dead_time", where given
    replay_options: Mapping[str, Any]  # for each line, on the profile as it is stored
    range_s: tuple[float, float]
    outage_s: float | None
    needs_watchdog: bool

    def summary(self) -> str:
        """Return the recommendation in a few sentences, with any need for a watchdog."""
        return " ".join(filter(None, (self.choices(), self.watchdog())))

    def choices(self) -> str:
        """Return the sentences that say what to train with."""
        low, high = map(format_duration, self.range_s)
        least, most = (format_duration(end * len(self.loop.channels)) for end in self.replay_options["offset"])
        focus = self.replay_options.get("focus")
        starts = f", and start {format_share(focus)} of episodes just before a stall" if focus else ""
        wide = " Prefer replay: so wide a range is hard to learn." * (self.range_s[1] - self.range_s[0] > _WIDE_S)
        return (
            f"Train on a replay of this profile: add {least} to {most} to its delay in each episode{starts}. Or keep "
            f"the simulator's own action delay, and give each episode a constant delay between {low} and {high}.{wide} "
            "Either is a starting point, so evaluate what you train."
        )

    def watchdog(self) -> str | None:
        """Return a sentence on outages that are too long to train for, if there are any."""
        if not self.needs_watchdog:
            return None
        return (
            f"Outages of up to {format_duration(self.outage_s)} are too long to train for: the robot needs a watchdog "
            "that puts it in a safe state when messages stop."
        )

    def notes(self, example: Callable[[list[str]], str] = _as_flags) -> Iterator[tuple[str, Finding]]:
        """Yield what the loop may lack, count twice or have wrong, each with a label to print it under.

        `example` shows how the user adds the parts that it is given: "inference", "dead_time" or both.
        """
        loop, coverage = self.loop, self.loop.coverage()
        if unknown := [part for part in _PARTS if coverage[part] == "unknown" and part not in self.added_s]:
            words = " or ".join(_PARTS[part] for part in unknown)
            text = f"The profile is not known to hold {words}. Add yours, like {example(unknown)}."
            yield "add", Finding("partial-delay", "info", text)
        for part in self.added_s:
            if coverage[part] == "profile":
                text = f"The profile holds {_PARTS[part]} already, so this counts it twice."
                yield "warning", Finding("added-twice", "warning", text)
        if bounds := [bound[len(LOWER_BOUND) :] for bound in loop.bounds()]:
            text = f"The profile is {LOWER_BOUND}{', and without'.join(bounds)}."
            yield "missing", Finding("lower-bound", "warning", text)
        if loop.is_one_direction:
            text = "The link's other direction is missing. Make a profile with both observation and action."
            yield "missing", Finding("lower-bound", "warning", text)
        if loop.left_out:
            names = _listed([repr(one.name) for one in loop.left_out])
            focus = " focus= also seeks stalls there, so train on a profile without." * ("focus" in self.replay_options)
            yield "left out", Finding("unused-channels", "warning", f"Not counted as part of the loop: {names}.{focus}")
        for finding in dict.fromkeys(self._doubts()):
            yield "warning", finding

    def _doubts(self) -> Iterator[Finding]:
        """Yield the signs that the recording does not show the loop's real delays."""
        for part in (part for channel in self.loop.channels.values() for _, part in channel.parts):
            if part.rate_hz and part.rate_hz < _MIN_RATE_HZ:
                yield Finding(
                    "far-rate",
                    "warning",
                    f"The profile was recorded at {part.rate_hz:.2g} Hz, so replay holds each delay or loss for "
                    f"{format_duration(1 / part.rate_hz)}, and misses shorter stalls.",
                ).with_remedy("If your policy runs faster, record at its rate, as `ping -i 0.02` does for 50 Hz.")
            is_recorded = part.origin in ("measured", "imported") and HALF_ROUND_TRIP not in (part.assumed or "")
            if ABOVE_FLOOR in (part.assumed or ""):
                text = "The profile's delays are above an unknown floor, so the real ones are longer."
                yield Finding("lower-bound", "warning", text).with_remedy("Give `truelag profile` that as --floor.")
            elif is_recorded and part.kind == "one_way" and part.error_bound_s is None and not self.loop.bounds():
                text = "The profile's one-way delays have no error bound, so they hold any offset between the clocks."
                yield Finding("unbounded", "warning", text).with_remedy("Check the clocks, or profile a round trip.")
        if self.range_s[0] > TRAINABLE_STALL_S:
            text = f"The loop never takes under {format_duration(self.range_s[0])}, too long for a robot that balances."
            yield Finding("long-delay", "warning", text).with_remedy("Check that the profile is of its control loop.")

    def covered(self) -> str:
        """Return the sentences that say which parts of the delay are counted, and where each comes from."""
        loop, coverage = self.loop, self.loop._replace(inference=None).coverage()
        held = _LINK[coverage["link"]] + [words for part, words in _PARTS.items() if coverage[part] == "profile"]
        held += [f"an added constant of {amount}" for amount in loop.constants()]
        names = _listed([repr(channel.name) for channel in loop.channels.values()])
        subject = f"Channels {names} hold" if len(loop.channels) > 1 else f"Channel {names} holds"
        sentences = [f"{subject} {_listed(held)}."]
        if loop.inference:
            mean = format_duration(loop.inference_ns() / SECOND)
            sentences.append(f"Channel {loop.inference.name!r} adds its mean of {mean} for inference.")
        if given := [f"{format_duration(amount)} for {_PARTS[part]}" for part, amount in self.added_s.items()]:
            sentences.append(f"You added {_listed(given)}.")
        return " ".join(sentences)


def advise(loop: ControlLoop, added_ns: Mapping[str, int]) -> Advice:
    """Return the recommendation for a loop that also has these constant delays: "inference", "dead_time" or neither.

    The channels that are replayed lack them, and any separate channel of inference. Each line's offset takes an equal
    share of those.
    """
    found = recommend(Profile(loop.whole(sum(added_ns.values())).values()))
    options = dict(found.replay_options)
    options["offset"] = line_offset(loop, added_ns, options["offset"])
    if found.range_s[1] > _DEFAULT_MAX_DELAY_S / 2:  # or the lines would count usual delays as lost
        options["max_delay"] = math.ceil(2 * found.range_s[1])
    added_s = {part: amount / SECOND for part, amount in added_ns.items()}
    return Advice(loop, added_s, options, found.range_s, found.outage_s, found.needs_watchdog)


def line_offset(loop: ControlLoop, added_ns: Mapping[str, int], drawn_s: tuple[float, float]) -> tuple[float, float]:
    """Return each line's `offset`: a range to draw from, plus its share of the constants that its channel lacks."""
    each_s = (sum(added_ns.values()) + loop.inference_ns()) / len(loop.channels) / SECOND
    return (round(drawn_s[0] + each_s, 6), round(drawn_s[1] + each_s, 6)) if each_s else drawn_s


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
