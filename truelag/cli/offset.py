"""Implement `truelag offset`: estimate how far motion capture trails the robot."""

from typing import Annotated

import typer

from truelag.cli.options import End, Json, Start, Time, TimeUnit
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.units import format_duration, parse_unit


def offset(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE [FILE]", help="A table or bag with both signals, or mocap's file and then the robot's."
        ),
    ],
    mocap: Annotated[str, typer.Option(metavar="COL", help="Mocap's quaternion, like 'q*' or /pose.pose.orientation.")],
    robot: Annotated[str, typer.Option(metavar="COL", help="The robot's three gyro rates, joint angle or quaternion.")],
    time: Time = None,
    unit: TimeUnit = None,
    start: Start = None,
    end: End = None,
    as_json: Json = False,
) -> None:
    """Find how far motion capture lags the robot's own sensors.

    Give it a recording of one motion that both measured.
    """
    from truelag.analysis.motion.offset import offset_between
    from truelag.cli.terminal import print_findings, print_json
    from truelag.core.time_range import Part
    from truelag.readers.signals import RECEIPT, STAMP, read_signals, signals_in_part

    if len(files) > 2:
        raise TruelagError(f"Give one file or two, not {len(files)}. Put a pattern like 'q*' in quotes.")
    part = Part.parse(start, end)
    wanted = [(mocap, robot)] if len(files) == 1 else [(mocap,), (robot,)]
    read = [read_signals(file, names, time, parse_unit(unit), STAMP) for file, names in zip(files, wanted)]
    if {signals.time for signals in read} == {STAMP, RECEIPT}:  # only one has header stamps, so use receipt in both
        read = [read_signals(file, names, time, parse_unit(unit), RECEIPT) for file, names in zip(files, wanted)]
    groups = [group for signals in read for group in signals.groups]
    mocap_group, robot_group = signals_in_part(groups, part, " and ".join(files))
    if mocap_group[0].episode_starts_ns != robot_group[0].episode_starts_ns:
        raise TruelagError(f"{' and '.join(files)}: their episodes do not line up. Keep the rows of one episode.")
    result = offset_between(
        mocap_group, robot_group, list(dict.fromkeys(note for signals in read for note in signals.notes))
    )
    if as_json:
        print_json(result)
        return
    estimate, low, high = map(format_duration, (result["offset_s"], result["low_s"], result["high_s"]))
    verdict = "Motion capture trails the robot by" if result["reliable"] else "Unreliable. The best fit is at"
    print(f"{verdict} {estimate} ({low} to {high}; r = {result['correlation']:.4f}).")
    print_findings(map(Finding.from_json, result["findings"]))
