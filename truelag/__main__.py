"""Run the `truelag` command, as `python -m truelag`."""

from truelag.cli import main

main()
