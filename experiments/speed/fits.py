"""Times the default fit: beside boosted trees, by its size, and beside the matrix products that it is made of."""

import functools
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

import jaxnn
from experiments.accuracy.__main__ import measure
from experiments.accuracy.tools import Tool, installed_peers, with_jaxnn
from experiments.speed.questions import numeric_table
from experiments.speed.timing import Row, time_once, time_warm
from jaxnn.core.engine.tiles import Tile, run_tile
from jaxnn.selection import plan

Tables = Mapping[str, pd.DataFrame]  # as `experiments.accuracy` reads them


def simulated(rows: int) -> pd.DataFrame:
    """A table with so many training rows, and a tenth as many to predict."""
    table = numeric_table(rows + rows // 10).rename(columns={"y": "target"})
    return table.assign(test=(table.index >= rows).astype(int))


def _in_all(job: str, name: str, tool: Tool, tables: Tables) -> Row:
    """The total time of fitting and predicting each table, and the geometric mean of the errors."""
    timed = time_once(lambda: [measure(tool, table)["error"] for table in tables.values()])
    return timed.row(job, name) | {"error": np.exp(np.log(timed.value).mean())}


def _peer_rows(job: str, peer: str, tables: Tables) -> Iterator[Row]:
    for name, tool in installed_peers([peer]).items():
        yield _in_all(job, name, tool, tables)


def default_rows(tables: Tables) -> list[Row]:
    """Compiling is what the fits save when they are done again. It needs a process that has no programs yet."""
    with tempfile.TemporaryDirectory() as cache:
        jaxnn.enable_cache(cache)
        first, again = (_in_all("default fit", name, with_jaxnn, tables) for name in ("jaxnn", "programs kept"))
    saved = {clock: first[clock] - again[clock] for clock in ("seconds", "cpu_seconds")}
    compiling = {"job": "default fit", "tool": "compiling", **saved}
    return [first, again, compiling, *_peer_rows("default fit", "catboost", tables)]


def effort_rows(tables: Tables) -> Iterator[Row]:
    """The second of two passes, so that programs are kept."""
    passes = [_in_all("effort=0.2", "jaxnn", functools.partial(with_jaxnn, effort=0.2), tables) for _ in range(2)]
    yield passes[-1]
    yield from _peer_rows("effort=0.2", "lightgbm", tables)


def long_rows(quick: bool) -> Iterator[Row]:
    rows = 2000 if quick else 1_000_000
    tables = {"simulated": simulated(rows)}
    yield _in_all(f"{rows:,} rows", "jaxnn", with_jaxnn, tables)
    yield from _peer_rows(f"{rows:,} rows", "catboost", tables)


def size_rows(quick: bool) -> Iterator[Row]:
    """A default fit of 3,000 rows, and one of ten times as many, each with its programs kept."""
    for rows in (100, 1000) if quick else (3000, 30_000):
        fit = functools.partial(jaxnn.fit, "y ~ .", numeric_table(rows), effort=0.05 if quick else 1, progress=False)
        yield time_warm(fit, 1).row("fit by its size", f"{rows:,} rows")


def training_rows(quick: bool) -> Iterator[Row]:
    """Trains a default fit's deep networks again, beside XLA's products of the same shapes."""
    tiles: list[Tile] = []

    def record(tile: Tile, callback: Any) -> Any:
        tiles.append(tile)
        return run_tile(tile, callback)

    with mock.patch.object(plan, "run_tile", record):
        table = numeric_table(200 if quick else 30_000)
        jaxnn.fit("y ~ .", table, effort=0.05 if quick else 1, progress=False)
    deep = [tile for tile in tiles if tile.solver.batch_size]
    timed = time_once(lambda: [int(run_tile(tile)[1].steps.sum()) for tile in deep])
    products = np.dot(timed.value, list(map(_step_products, deep)))
    yield timed.row("training", "jaxnn")
    yield {"job": "training", "tool": "matrix products", "seconds": products[0], "cpu_seconds": products[1]}


def _step_products(tile: Tile) -> np.ndarray:
    """The wall and CPU seconds of one step's products. Those with the few outputs are left out, as nearly free."""
    rows = tile.solver.batch_size
    shapes = [tile.net.layers[depth].parameters[name].shape for depth, name in tile.net.weight_matrices]
    hidden = [shape for shape in shapes if shape[0] != tile.net.sizes[-1]]
    forward = [_product(units, inputs, rows) for units, inputs in hidden]
    of_weights = [_product(units, rows, inputs) for units, inputs in hidden]
    backward = [_product(inputs, units, rows) for units, inputs in hidden[1:]]  # no error goes back to the inputs
    return np.sum([*forward, *of_weights, *backward], 0)


@functools.cache
def _product(height: int, inner: int, width: int) -> np.ndarray:
    """The wall and CPU seconds of one float32 product, in a compiled loop that pays for no call from Python."""
    count, calls = 16, 100
    pairs = jax.device_put((np.ones((count, height, inner), np.float32), np.ones((count, inner, width), np.float32)))
    loop = jax.jit(lambda pairs: jax.lax.map(lambda pair: pair[0] @ pair[1], pairs))
    timed = time_warm(lambda: [loop(pairs).block_until_ready().shape for _ in range(calls)], 3)
    return np.array([timed.seconds, timed.cpu_seconds]) / (count * calls)
