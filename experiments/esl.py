"""Reads the data of The Elements of Statistical Learning from a folder that the user names. jaxnn holds no copy."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

SITE = "https://web.stanford.edu/~hastie/ElemStatLearn/datasets/"


class Mixture(NamedTuple):
    """Two classes in the plane, and a lattice on which their true distribution is known."""

    train: pd.DataFrame  # x1, x2, and y, which is 0 or 1
    lattice: pd.DataFrame  # x1, x2, the probability `prob` of class 1, and the point's weight `marginal`

    def test_error(self, probability: np.ndarray) -> np.ndarray:
        """The error rate of predicting class 1 where `probability`, (..., lattice points), is above a half."""
        truth = self.lattice["prob"].to_numpy()
        return np.where(probability > 0.5, 1 - truth, truth) @ self.lattice["marginal"].to_numpy()


class Digits(NamedTuple):
    pixels: np.ndarray  # (images, 256), by rows, from −1 for paper to 1 for ink
    digit: np.ndarray

    def take(self, rows: np.ndarray) -> "Digits":
        return Digits(self.pixels[rows], self.digit[rows])


def data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="DIR", help=f"a folder with the book's files, from {SITE}")


@contextlib.contextmanager
def _reading(folder: Path | None, *names: str) -> Iterator[list[Path]]:
    """The files' paths. If one is missing, or the block cannot read it, ends the program with advice."""
    advice = f"Download {' and '.join(names)} from {SITE} into a folder, and name that folder with --data DIR."
    if folder is None:
        raise SystemExit(f"This needs data from The Elements of Statistical Learning. {advice}")
    if missing := [name for name in names if not Path(folder, name).is_file()]:
        raise SystemExit(f"{folder} has no {' and no '.join(missing)}. {advice}")
    try:
        yield [Path(folder, name) for name in names]
    except (OSError, EOFError, ValueError, LookupError, NotImplementedError) as error:
        raise SystemExit(f"The files in {folder} are not the book's ({error}). {advice}") from None


def _numbers(path: Path, columns: int) -> np.ndarray:
    numbers = np.loadtxt(path, ndmin=2)
    if numbers.shape[1] != columns:
        raise ValueError(f"{path.name} has {numbers.shape[1]} columns, not {columns}")
    return numbers


def mixture(folder: Path | None) -> Mixture:
    """The 200 points of figure 11.4."""
    with _reading(folder, "ESL.mixture.rda") as (path,):
        try:
            import rdata
        except ImportError:
            raise SystemExit(f"Reading {path.name} needs the package rdata: pip install rdata") from None
        saved = rdata.read_rda(path, constructor_dict={"matrix": lambda array, attributes: array})["ESL.mixture"]
        train, lattice = (pd.DataFrame(np.asarray(saved[name]), columns=["x1", "x2"]) for name in ("x", "xnew"))
        lattice = lattice.assign(prob=np.asarray(saved["prob"]), marginal=np.asarray(saved["marginal"]))
        return Mixture(train.assign(y=np.asarray(saved["y"], int)), lattice)


def digits(folder: Path | None) -> tuple[Digits, Digits]:
    """The training and the test set of the US Postal Service's digits."""
    with _reading(folder, "zip.train.gz", "zip.test.gz") as paths:
        train, test = (Digits(rows[:, 1:], rows[:, 0].astype(int)) for rows in (_numbers(path, 257) for path in paths))
        return train, test


def spam(folder: Path | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The book's training and test e-mails: the predictors x1 to x57, and `spam`, which is 0 or 1."""
    with _reading(folder, "spam.data", "spam.traintest") as (data, split):
        table = pd.DataFrame(_numbers(data, 58), columns=[*(f"x{i}" for i in range(1, 58)), "spam"])
        table, in_test = table.astype({"spam": int}), _numbers(split, 1)[:, 0] == 1
        return table[~in_test], table[in_test]
