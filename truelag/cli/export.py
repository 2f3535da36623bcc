from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import ForceFile, Json, ProfilePath, channel_of, check_free
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.findings import Finding
from truelag.core.units import SECOND, parse_duration


def _formats() -> list[str]:
    from truelag.analysis.profiling.export import FORMATS

    return list(FORMATS)


def export(
    profile: ProfilePath,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="csv, parquet, netem, isaaclab, mjlab or mujoco. By default, -o's.",
            autocompletion=_formats,
        ),
    ] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="Which one, if there are several.")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="The file to write.")] = None,
    dt: Annotated[str | None, typer.Option("--dt", metavar="D", help="A simulator's step, like 5ms.")] = None,
    observation: Annotated[bool, typer.Option("--observation", help="An observation's, not an action's.")] = False,
    force: ForceFile = False,
    as_json: Json = False,
) -> None:
    """Write a channel for other tools, and say what that loses."""
    from truelag.analysis.profiling.export import BY_SUFFIX, FORMATS
    from truelag.analysis.profiling.export.form import Request
    from truelag.cli.terminal import print_findings, print_json, say
    from truelag.core.files import printable, replace_file
    from truelag.core.profile import Profile
    from truelag.injectors.replay import check_dt

    implied = BY_SUFFIX.get(output.suffix.lower() if output else "")
    form = form or implied
    if not form:
        raise TruelagError(f"Say which --format: {', '.join(FORMATS)}.")
    if form not in FORMATS:
        raise UnknownNameError("--format", "format", form, FORMATS)
    if implied not in (None, form):
        raise TruelagError(f"{output}: is named like {implied}, and --format is {form}. Change one of them.")
    check_free(output, force=force, read=[profile])
    chosen = channel_of(Profile.load(profile), profile, channel)
    dt_s = None if dt is None else check_dt(parse_duration(dt, "--dt") / SECOND, "--dt")
    made = FORMATS[form](Request(chosen, output, dt_s, observation))
    if output:
        replace_file(output, made.content)
    if as_json:
        what = {"format": form, "channel": chosen.name, "file": output and str(output)}
        print_json({**what, "usage": made.usage or None, "settings": made.settings, "loses": made.loses})
    else:
        if made.usage:
            print(printable(made.usage), end="\n\n")
        print_findings(Finding("", "loses", text) for text in made.loses)
    if output:
        say(f"Wrote {output}")
