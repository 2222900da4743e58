import os
import subprocess
import sys

import pytest

import jaxnn


def test_programs_are_kept_in_a_private_folder(tmp_path):
    code = f"import jax, jaxnn; jaxnn.enable_cache({str(tmp_path / 'cache')!r}); jax.jit(lambda x: x + 1)(1)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert any((tmp_path / "cache").iterdir())
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0


def test_a_folder_that_others_can_write_is_not_used(tmp_path):
    os.chmod(tmp_path, 0o777)
    with pytest.warns(jaxnn.JaxnnWarning, match="other users can write"):
        assert jaxnn.enable_cache(tmp_path) is None
