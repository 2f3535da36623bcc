"""Fuzz targets with atheris, one after another. An input that fails is kept in build/fuzz, and `--again` replays it."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path
from random import Random

import atheris

ROOT = Path(__file__).parents[1]
CORPUS = ROOT.parent / "shared/corpus"
MAX_INPUT_BYTES = 40_000

sys.path.append(str(ROOT / "tests"))
with atheris.instrument_imports(include=["truelag"], enable_loader_override=False):
    from damage import damaged
    from targets import TARGETS

    import truelag.readers.bags.timing  # noqa: F401
    from truelag.readers.registry import iter_readers

    list(iter_readers())  # truelag imports these and `timing` on first use, too late to be instrumented


def main() -> None:
    """Fuzz the targets that the command line names, each in a process of its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(TARGETS)}. By default, all.")
    parser.add_argument("--seconds", type=int, default=30, help="For each target.")
    parser.add_argument("--again", type=Path, metavar="FILE", help="Give one target this input alone.")
    flags = parser.parse_args()
    if unknown := set(flags.targets) - set(TARGETS):
        parser.error(f"no target {min(unknown)!r}")
    if len(flags.targets) == 1:
        fuzz(flags.targets[0], flags.seconds, flags.again)
    else:  # libFuzzer ends its process
        command = [sys.executable, __file__, f"--seconds={flags.seconds}"]
        failed = [name for name in flags.targets or TARGETS if subprocess.run([*command, name]).returncode]
        sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


def fuzz(name: str, seconds: int, again: Path | None) -> None:
    """Fuzz one target for `seconds`, or run it once on the input `again`. libFuzzer then ends the process."""
    target, folder = TARGETS[name], ROOT / "build/fuzz" / name
    inputs, scratch = folder / "inputs", folder / "scratch"
    for path in (inputs, scratch):
        path.mkdir(parents=True, exist_ok=True)
    real = [path for path in CORPUS.glob(target.corpus) if path.is_file()] if target.corpus else []
    for index, seed in enumerate(target.seeds()):
        (inputs / f"seed-{index}").write_bytes(seed)
        target.accepts(seed, scratch)  # so that the first input is not timed with every import
    for path in real:
        with path.open("rb") as file:
            (inputs / f"real-{path.name}").write_bytes(file.read(MAX_INPUT_BYTES // 4))
    options = {
        "max_total_time": seconds,
        "max_len": MAX_INPUT_BYTES,
        "timeout": 20,
        "rss_limit_mb": 2000,
        "artifact_prefix": f"{folder}/",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    print(f"== {name}", flush=True)
    arguments = [sys.argv[0], *(f"-{key}={value}" for key, value in options.items()), str(again or inputs)]
    atheris.Setup(arguments, lambda data: target.accepts(data, scratch), custom_mutator=mutate)
    atheris.Fuzz()


def mutate(data: bytes, max_bytes: int, seed: int) -> bytes:
    """Return a mutation of up to `max_bytes`: one of ours for an odd seed, and otherwise one of libFuzzer's."""
    return damaged(data, Random(seed))[:max_bytes] if seed % 2 else atheris.Mutate(data, max_bytes)


if __name__ == "__main__":
    main()
