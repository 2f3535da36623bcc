"""Implement `truelag demo`: probe an emulated link, make a profile, replay it and write a report."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import All, Force, Json
from truelag.cli.overwrite import PROFILE_MARK, REPORT_MARK, check_free, check_same_kind
from truelag.core.units import SECOND, format_share

_RATE_HZ, _DURATION_S = 250, 18


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for the results.")] = Path(
        "truelag-demo"
    ),
    force: Force = False,
    in_full: All = False,
    as_json: Json = False,
) -> None:
    """Measure and replay an emulated link, in half a minute."""
    from truelag.cli.progress import probe_progress
    from truelag.cli.results import print_analysis
    from truelag.cli.terminal import print_json, print_status, print_table
    from truelag.core.recording import check_output
    from truelag.lab.emulated_link import UNSYNCHRONISED, WIFI_LIKE, emulated_link
    from truelag.probes.job import Job
    from truelag.probes.options import RATE
    from truelag.probes.registry import make_settings
    from truelag.probes.runner import record
    from truelag.system.signals import stop_on_signals

    paths = {"run": output / "run", "profile": output / "profile.json", "report": output / "report.html"}
    check_output(paths["run"], force=force)
    for kind, mark in (("profile", PROFILE_MARK), ("report", REPORT_MARK)):
        check_same_kind(paths[kind], kind, mark)
        check_free(paths[kind], force=force)  # it may be of a real link
    print_status(
        f"1/4 Probing a reflector with a wrong clock, over emulated Wi-Fi, at {_RATE_HZ} Hz for {_DURATION_S} s"
    )
    with emulated_link(WIFI_LIKE, UNSYNCHRONISED) as address, stop_on_signals() as stop:
        settings = make_settings(str(address), {RATE.name: _RATE_HZ}, _DURATION_S * SECOND)
        show_progress = functools.partial(probe_progress, settings.duration_ns)
        record(Job(settings, paths["run"], stop, force, "emulated", show_progress=show_progress))

    from truelag.analysis.evaluation import cartpole
    from truelag.analysis.profiling.build import make_profile
    from truelag.analysis.report.page import render
    from truelag.core.files import replace_file
    from truelag.core.profile import Profile
    from truelag.readers import load

    print_status("2/4 Making a profile")
    run = load(paths["run"])
    make_profile([run]).profile.save(paths["profile"])
    print_status(f"3/4 Balancing {cartpole.ROBOTS:,} cart-poles across that link")
    trials = cartpole.trials(Profile.load(paths["profile"])["rtt"])
    print_status("4/4 Writing the report")
    page, (analysis,) = render([run], trials)
    replace_file(paths["report"], page)

    if as_json:
        fell = {trial.key: trial.fell / trial.robots for trial in trials}
        print_json({**{key: str(path) for key, path in paths.items()}, **analysis.to_json(), "fall_share": fell})
    else:
        print()
        print_analysis(analysis, as_json=False, in_full=in_full)
        print()
        print_table({"fell": {trial.label: format_share(trial.fell / trial.robots) for trial in trials}}, "cart-poles")
    print_status(f"Open {paths['report']}. Beside it are the recording, run/, and profile.json.")
