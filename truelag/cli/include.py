"""Implement `truelag include`: locate the C header."""

from pathlib import Path

from truelag.cli.options import Json


def include(as_json: Json = False) -> None:
    """Print the folder of truelag.h, for a compiler's -I."""
    from truelag.cli.terminal import print_json

    folder = Path(__file__).resolve().parents[1] / "include"
    if as_json:
        print_json({"include": str(folder)})
    else:
        print(folder)
