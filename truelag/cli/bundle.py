from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import protect


def bundle(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.pyz", help="The file to write.")],
) -> None:
    """Write one file that reflects, probes and records loops on any host with Python 3.8."""
    from truelag.cli.terminal import say
    from truelag.core.files import replace_file
    from truelag.lab import bundle

    protect(output, "bundle", bundle.MARK)
    replace_file(output, bundle.bundle())
    say(f"Wrote {output}. Copy it to the other host, and run: python3 {output.name} reflect")
