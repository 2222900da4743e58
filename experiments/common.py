"""The command line and the output folder that the experiments share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def start(
    name: str,
    description: str | None,
    argv: Sequence[str] | None = None,
    add_options: Callable[[argparse.ArgumentParser], object] | None = None,
) -> argparse.Namespace:
    """Parses `--quick`, `--out` and the options that `add_options` adds, and makes the output folder."""
    parser = argparse.ArgumentParser(f"python -m experiments.{name}", description=description)
    parser.add_argument("--quick", action="store_true", help="a small version that runs in seconds")
    parser.add_argument("--out", type=Path, default=Path("results", name), metavar="DIR", help="default: %(default)s")
    if add_options:
        add_options(parser)
    options = parser.parse_args(argv)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {options.out}: {error.strerror}")
    return options


def write(out: Path, **results: "pd.DataFrame | Figure") -> None:
    """Writes each table as NAME.csv and each figure as NAME.png."""
    for name, result in results.items():
        if isinstance(result, pd.DataFrame):
            result.to_csv(out / f"{name}.csv", index=False)
        else:
            result.savefig(out / f"{name}.png", dpi=130, bbox_inches="tight")
    print(f"\nWrote {', '.join(results)} to {out}")
