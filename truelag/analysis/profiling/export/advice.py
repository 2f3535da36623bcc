"""Write the advice on what to train with as code for each simulator, and as JSON."""

from __future__ import annotations

from typing import Any

from truelag.analysis.profiling.export.snippets import SIMULATORS, BuiltIn, Replay
from truelag.core.training.advice import Advice


def replay_code(advice: Advice, simulator: str, path: str) -> str:
    """Return the code that replays the profile at `path` in a simulator."""
    task_arguments = None if advice.loop.needs_choice else advice.added_s
    replay = Replay(path, advice.loop.names(), advice.replay_options, task_arguments)
    return "\n".join(SIMULATORS[simulator].replay(replay))


def built_in_delay(advice: Advice, simulator: str, dt: float | None) -> tuple[float, BuiltIn] | None:
    """Return the physics step, by default the simulator's usual one, and the range for its own delay, if any."""
    _, _, usual_dt, built_in = SIMULATORS[simulator]
    return (dt or usual_dt, built_in(*advice.range_s, dt or usual_dt)) if built_in and usual_dt else None


def advice_json(advice: Advice, simulators: list[str], path: str, dt: float | None) -> dict[str, Any]:
    """Return what `truelag export --json` prints under `recommendation`."""

    def entry(simulator: str) -> dict[str, Any]:
        found = built_in_delay(advice, simulator, dt)
        built_in = found and {"dt_s": found[0], "usage": found[1].usage, "settings": found[1].settings}
        return {"replay": replay_code(advice, simulator, path), "built_in": built_in}

    return {
        "summary": advice.summary(),
        "channels": advice.loop.names(),
        "covers": {**advice.loop.coverage(), **dict.fromkeys(advice.added_s, "given")},
        "added_s": sum(advice.added_s.values(), 0.0),
        "replay_options": advice.replay_options,
        "range_s": advice.range_s,
        "outage_s": advice.outage_s,
        "needs_watchdog": advice.needs_watchdog,
        "notes": [advice.covered(), *(finding.message for _, finding in advice.notes())],
        "simulators": {simulator: entry(simulator) for simulator in simulators},
    }
