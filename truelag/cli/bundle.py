"""Implement `truelag bundle`: write the single-file program for hosts without truelag."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import ForceOther
from truelag.cli.overwrite import check_replaceable


def bundle(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.pyz", help="The file to write.")],
    force: ForceOther = False,
) -> None:
    """Write a one-file truelag for hosts that have only Python 3.8."""
    from truelag.cli.terminal import print_status
    from truelag.core.files import replace_file
    from truelag.lab import bundle

    check_replaceable(output, "bundle", bundle.MARK, force=force)
    replace_file(output, bundle.bundle())
    print_status(f"Wrote {output}. Copy it to the other host, and run: python3 {output.name} reflect")
