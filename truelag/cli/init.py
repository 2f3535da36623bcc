"""Implement `truelag init`: write a starter lab file."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import ForceFile
from truelag.cli.overwrite import check_free


def init(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="LAB.toml", help="The file to write.")] = Path(
        "lab.toml"
    ),
    force: ForceFile = False,
) -> None:
    """Write a lab file to start from."""
    from truelag.cli.terminal import print_status
    from truelag.core.files import read_bytes, replace_file
    from truelag.lab.lab_file import STARTER

    check_free(output, force=force)
    replace_file(output, read_bytes(STARTER))
    print_status(f"Wrote {output}. Put in your hosts' addresses, and run: truelag measure {output} -o run/")
