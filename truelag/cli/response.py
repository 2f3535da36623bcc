"""Implement `truelag response`: identify an actuator's dead time and lag."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truelag.cli.options import End, ForceOther, Json, Start, Time, TimeUnit
from truelag.cli.overwrite import check_replaceable
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.units import format_duration, format_share, parse_unit

if TYPE_CHECKING:
    from truelag.analysis.motion.response import JointResult
    from truelag.core.time_range import Part
    from truelag.readers.signals import Signals

_COLUMNS_HELP = "A column, a pattern like 'cmd_*' or a list with commas; in a bag, /TOPIC.FIELD; in a capture, 3,9."
_PLOT_WIDTHS, _PLOT_MARGIN, _PLOT_ROW = (840, 1008, 1512), 72, 312  # in pixels, as `response_plot` draws them


def response(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table, a ROS bag, or a Unitree's capture or run.")],
    command: Annotated[str | None, typer.Option(metavar="COL", help=f"The commanded joints. {_COLUMNS_HELP}")] = None,
    measured: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The measured joints, named as for --command. A capture needs neither."),
    ] = None,
    time: Time = None,
    unit: TimeUnit = None,
    start: Start = None,
    end: End = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE.png", help="A plot to write.")] = None,
    force: ForceOther = False,
    as_json: Json = False,
) -> None:
    """Find an actuator's dead time and lag, from a log of its joints."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the fit's matrices are small, and threads only slow it
    from truelag.analysis.motion.response import fit_response, pair_signals, summary
    from truelag.cli.progress import count_progress
    from truelag.cli.terminal import print_findings, print_json, print_rows, print_status
    from truelag.core.files import replace_file
    from truelag.core.time_range import Part

    if output:
        check_replaceable(output, "plot", _is_own_plot, force=force, read=[file])
    groups, notes, _ = _read_joints(file, command, measured, time, unit, Part.parse(start, end))
    pairs, responses = pair_signals(*groups), []
    with count_progress("joints") as show:
        for pair in pairs:
            responses.append(fit_response(*pair))
            show(len(responses), len(pairs))
    result = summary(responses, notes)
    if as_json:
        print_json(result)
    else:
        print_rows([_row(name, joint) for name, joint in result["joints"].items()])
        print_findings(map(Finding.from_json, result["findings"]))
    if output:
        from truelag.analysis.report.response_plot import draw

        replace_file(output, draw(responses))
        print_status(f"Wrote {output}")


def _read_joints(
    file: str, command: str | None, measured: str | None, time: str | None, unit: str | None, part: Part | None
) -> Signals:
    """Return the commanded and the measured signals: the named ones of a table or a bag, or those of a robot."""
    from truelag.readers.robot_signals import is_capture_or_run, read_robot_signals
    from truelag.readers.signals import RECEIPT, read_signals, signals_in_part
    from truelag.readers.source import Source

    if not (measured or time or unit):
        return read_robot_signals(file, command, part)
    with contextlib.closing(Source(file)) as source:
        if (Path(file).is_file() or Path(file).is_dir()) and is_capture_or_run(source):  # a pipe is read only once
            raise TruelagError(f"{file}: a robot's joints need no --measured, --time or --unit. Leave them out.")
    if command is None or measured is None:
        raise TruelagError(f"{file}: name its joints with --command and --measured.")
    signals = read_signals(file, (command, measured), time, parse_unit(unit), RECEIPT)
    return signals._replace(groups=list(signals_in_part(signals.groups, part, file)))


def _row(name: str, joint: JointResult) -> dict[str, str]:
    """Return one joint's row of the table."""
    interval = joint["intervals"]["dead_time_s"]
    return {
        "joint": name,
        "dead time": format_duration(joint["dead_time_s"]) if joint["reliable"] else "unreliable",
        "95% confidence interval": " to ".join(map(format_duration, (interval["low_s"], interval["high_s"])))
        if interval
        else "",
        "time constant": format_duration(joint["time_constant_s"]),
        "damping": f"{joint['damping']:.2g}" if joint["damping"] else "",
        "lag": format_duration(joint["lag_s"]),
        "fit": format_share(max(joint["explained_share"] or 0, 0)) if interval else "",
    }


def _is_own_plot(start: bytes) -> bool:
    """Return whether a PNG is from Matplotlib and has the size of this command's plot, which has no other mark."""
    width, height = (int.from_bytes(start[at : at + 4], "big") for at in (16, 20))
    has_size = width in _PLOT_WIDTHS and (height + 1) % _PLOT_ROW in (_PLOT_MARGIN, _PLOT_MARGIN + 1)  # rounded down
    return has_size and b"Matplotlib" in start
