"""Implement `truelag keys`: generate the keys for agents."""

from pathlib import Path
from typing import Annotated

import typer


def keys(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write them in.")] = Path(
        "keys"
    ),
) -> None:
    """Make the two keys that an agent and its coordinator need."""
    from truelag.cli.terminal import print_status
    from truelag.lab.agent.keys import AGENT, COORDINATOR, make_keys

    paths = make_keys(output)
    print_status(f"Wrote {paths[AGENT]}. Copy it to each agent's host, for `truelag agent --key`.")
    print_status(f"Wrote {paths[COORDINATOR]}. Name it as agent_key in the lab file. Keep both out of git.")
