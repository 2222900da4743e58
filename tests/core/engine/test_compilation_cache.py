"""Compiled programs on disk."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxnn
from jaxnn.core.engine import compilation_cache, program

SWEEP = """
import sys, jax, jaxnn, numpy as np
from jaxnn import core
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append("backend" in event))
before = dict(jax.config.values)
net, x = core.Network((1, 2, 1)), np.arange(8.0)[:, None]
trained = core.train_batch(net, core.unflatten(net, np.ones((1, 7))), x, x, max_steps=3)
assert "optax" not in sys.modules
assert jax.config.values == before
print(sum(compiled), trained.objective[0].hex())
"""


class Number(NamedTuple):
    value: np.ndarray


@dataclass(frozen=True)
class Applied(program.Program):
    function: Callable

    def compute(self, inputs):
        return self.function(inputs.value)


def in_a_new_process(function):
    """As far as programs go."""
    program._in_memory.clear()
    return np.asarray(Applied(function)(Number(np.float32(2))))


def times(factor):
    return lambda value: factor * value


@pytest.fixture
def folder(tmp_path, monkeypatch, compilations):
    monkeypatch.setattr(compilation_cache, "_chosen_folder", None)
    monkeypatch.setattr(program, "_in_memory", type(program._in_memory)())
    monkeypatch.setenv("JAXNN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.skipif(sys.platform != "linux", reason="it moves the user's cache folder")
def test_a_second_process_compiles_nothing_and_prints_nothing(tmp_path):
    environment = os.environ | {"JAXNN_CACHE": "", "JAX_COMPILATION_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path)}
    runs = [subprocess.run([sys.executable, "-c", SWEEP], env=environment, capture_output=True) for _ in range(2)]
    assert [run.stderr for run in runs] == [b"", b""]
    first, second = (run.stdout.split() for run in runs)
    assert (first[0], second[0], first[1]) == (b"1", b"0", second[1])
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))


def test_users_functions_are_told_apart_by_what_they_compute(folder, compilations):
    assert [in_a_new_process(times(factor)) for factor in (3, 4, 3)] == [6, 8, 6]
    assert len(compilations) == 2
    tables = np.zeros((2, 5000), np.float32)
    tables[1, 2500] = 1
    assert [in_a_new_process(times(table)).sum() for table in tables] == [0, 2]


def test_a_function_that_calls_back_into_python_is_not_kept(folder):
    def calling(function):
        return lambda value: jax.pure_callback(function, jax.ShapeDtypeStruct((), np.float32), value)

    assert [in_a_new_process(calling(function)) for function in (np.square, np.negative)] == [4, -2]
    assert not list(folder.iterdir())


def test_a_function_is_read_again_after_its_variable_has_changed(folder):
    factor = 3
    one = Applied(lambda value: factor * value)
    assert one(Number(np.float32(2))) == 6
    factor = 4
    program.retrace_user_code()
    assert one(Number(np.float32(2))) == 8


@pytest.mark.parametrize("damage", [lambda whole: b"", lambda whole: whole[:-9], lambda whole: whole[:-1] + b"?"])
def test_a_damaged_entry_is_repaired(folder, compilations, damage):
    in_a_new_process(times(3))
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [in_a_new_process(times(3)) for _ in range(2)] == [6, 6]
    assert len(compilations) == 2


@pytest.mark.parametrize("change", [("_SOURCE_HASH", "other code"), ("_processor", lambda: ["another processor"])])
def test_other_code_or_another_processor_compiles_again(folder, compilations, monkeypatch, change):
    in_a_new_process(times(3))
    monkeypatch.setattr(compilation_cache, *change)
    in_a_new_process(times(3))
    assert len(compilations) == 2


def test_another_release_of_optax_changes_the_key(monkeypatch):
    monkeypatch.setattr(compilation_cache, "_versions", compilation_cache._versions.__wrapped__)
    before = compilation_cache.cache_key("a program", jax.devices()[0])
    monkeypatch.setattr(compilation_cache.importlib.metadata, "version", {"optax": "0.0.1"}.get)
    assert compilation_cache.cache_key("a program", jax.devices()[0]) != before


def test_a_folder_that_refuses_new_files_is_tried_once(folder, monkeypatch):
    attempts = []

    def refuse(path, *_, **__):
        attempts.append(path)
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        compilation_cache.write_entry("a", b"content")
    assert len(attempts) == 1
    assert not list(folder.iterdir())


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(compilation_cache, "MAX_BYTES", 2500)
    for age, name in enumerate("ab"):
        compilation_cache.write_entry(name, bytes(1000))
        os.utime(folder / (name + compilation_cache.SUFFIX), (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    compilation_cache.read_entry("a")
    compilation_cache.write_entry("c", bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "notes"]


def test_the_folder_can_be_chosen_and_turned_off(folder, tmp_path, monkeypatch):
    assert jaxnn.enable_cache() == folder
    assert jaxnn.enable_cache(tmp_path / "chosen") == tmp_path / "chosen"
    in_a_new_process(times(3))
    monkeypatch.setenv("JAXNN_CACHE", "off")
    assert jaxnn.enable_cache() is None
    in_a_new_process(times(4))
    assert [path.parent.name for path in tmp_path.glob("*/*")] == ["chosen"]


def test_the_folder_of_jax_serves_unless_it_is_a_url(folder, tmp_path, monkeypatch):
    monkeypatch.delenv("JAXNN_CACHE")
    monkeypatch.setattr(compilation_cache.platformdirs, "user_cache_dir", lambda name: str(folder))
    for location, expected in [(str(tmp_path / "jax"), tmp_path / "jax"), ("memory://programs", folder)]:
        monkeypatch.setattr(type(jax.config), "values", {"jax_compilation_cache_dir": location})
        assert jaxnn.enable_cache() == expected


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file")
    assert in_a_new_process(times(3)) == 6


@pytest.mark.skipif(os.name != "posix", reason="it sets permissions")
def test_a_folder_that_others_can_write_is_not_used(folder, compilations):
    in_a_new_process(times(3))
    folder.chmod(0o777)
    in_a_new_process(times(3))
    assert len(compilations) == 2
    with pytest.warns(jaxnn.JaxnnWarning, match="other users can write"):
        assert jaxnn.enable_cache(folder) is None


def test_a_compiler_option_that_jaxlib_lacks_is_left_out(folder, monkeypatch):
    monkeypatch.setattr(program, "CPU_OPTIONS", program.CPU_OPTIONS | {"xla_of_another_release": True})
    assert in_a_new_process(times(3)) == 6


def test_loading_logs_nothing_and_restores_the_log(folder, compilations, monkeypatch, capfd):
    """The program is made to name a hint among its instruction sets, as XLA does with AVX-512."""
    serialize = compilation_cache.serialize

    def with_a_hint(executable):
        code, *structures = serialize(executable)
        code = re.sub(rb"-amx-bf16,-amx-complex", b"+prefer-no-scatter,-cf", code)  # of the same length
        if b"+prefer-no-scatter" not in code:
            pytest.skip("this processor's features read otherwise")
        return code, *structures

    monkeypatch.setattr(compilation_cache, "serialize", with_a_hint)
    assert [in_a_new_process(times(3)) for _ in range(2)] == [6, 6]
    assert len(compilations) == 1
    assert capfd.readouterr().err == ""

    (entry,) = folder.iterdir()
    serialized = pickle.loads(compilation_cache.read_entry(entry.stem))
    compilation_cache.deserialize_and_load(*serialized, execution_devices=jax.devices()[:1])
    if jax.__version_info__ < (0, 11):  # later releases have no such alarm
        assert "SIGILL" in capfd.readouterr().err
