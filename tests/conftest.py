import jax
import matplotlib as mpl
import pytest
from hypothesis import settings

mpl.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
