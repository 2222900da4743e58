"""Times a call in this process, in a fresh process, or in R."""

import functools
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

from experiments.speed.jobs import PEER_ITERATIONS
from jaxnn._utils.system import core_count

Row = dict[str, Any]  # one row of the table of results
PROJECT = Path(__file__).parents[2]
CALL_FROM_STDIN = "import pickle, sys; pickle.load(sys.stdin.buffer)()"


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float
    value: Any

    def row(self, job: str, tool: str) -> Row:
        return {"job": job, "tool": tool, "seconds": self.seconds, "cpu_seconds": self.cpu_seconds}


def time_once(call: Callable[[], Any], has_workers: bool = False) -> Timed:
    """With `has_workers`, the CPU time includes that of the processes that this one has started."""
    workers = psutil.Process().children(recursive=True) if has_workers else []

    def clocks() -> np.ndarray:
        of_workers = sum(sum(worker.cpu_times()[:2]) for worker in workers)
        return np.array([time.perf_counter(), time.process_time() + of_workers])

    began = clocks()
    value = call()
    seconds, cpu_seconds = clocks() - began
    return Timed(seconds, cpu_seconds, value)


def time_warm(call: Callable[[], Any], repeats: int) -> Timed:
    """The median times of `repeats` calls, after one that is not timed."""
    value = call()
    seconds, cpu_seconds = np.median([time_once(call)[:2] for _ in range(repeats)], 0)
    return Timed(seconds, cpu_seconds, value)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def rows_of_script(tool: str, python: str, project: Path, *arguments: str | Path) -> list[Row]:
    """The rows that a script prints as JSON, when `python` runs it on the jaxnn in `project`, with no programs."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(project.resolve()), "JAXNN_CACHE": cache}
        done = subprocess.run([python, *arguments], env=environment, stdout=subprocess.PIPE, check=True)
    return [json.loads(line) | {"tool": tool} for line in done.stdout.splitlines()]


def time_in_python(code: str, *arguments: Path, cache: Path | None = None, stdin: bytes = b"") -> float:
    """The time of a new Python process, imports included. `cache` holds compiled programs."""
    environment = os.environ | {"JAXNN_CACHE": str(cache or "off")}
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code, *arguments], input=stdin, env=environment, cwd=PROJECT, check=True)
    return time.perf_counter() - began


def time_fresh(call: Callable[[], Any], cache: Path | None = None) -> float:
    """The time of a new Python process that makes the call."""
    return time_in_python(CALL_FROM_STDIN, cache=cache, stdin=pickle.dumps(call))


@functools.cache
def r_has(package: str) -> bool:
    command = ["Rscript", "-e", f"library({package})"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def time_in_r(package: str, table: pd.DataFrame, fits: pd.DataFrame) -> tuple[Timed, float]:
    """Runs the fits in R. Returns R's own timing with the objectives, and the seconds of the whole process."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "table.csv"), index=False)
        fits.to_csv(Path(folder, "fits.csv"), index=False)
        options = map(str, (core_count() if os.name == "posix" else 1, PEER_ITERATIONS))
        # Each core has a process of its own, so threads within BLAS would only get in the way.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        began = time.perf_counter()
        script = Path(__file__).with_name("peers.R")
        subprocess.run(["Rscript", script, package, folder, *options], env=environment, check=True)
        whole = time.perf_counter() - began
        seconds, objectives = (pd.read_csv(Path(folder, f"{name}.csv"))[name] for name in ("seconds", "objectives"))
    return Timed(seconds[0], seconds[1], objectives.to_numpy()), whole
