import pandas as pd
import pytest

from experiments.speed import __main__ as speed

pytestmark = pytest.mark.slow


def test_every_tool_reaches_a_like_objective(tmp_path, capsys):
    speed.main(["--quick", "--out", str(tmp_path), "--only", "mixture", "neuralnet", "spirals", "reading"])
    results = pd.read_csv(tmp_path / "results.csv").set_index(["job", "tool"])
    assert "simulated" in capsys.readouterr().out
    assert results.objective_ratio["mixture", "jaxnn"] == pytest.approx(1, abs=0.02)
    assert results.objective["mixture"].to_numpy() == pytest.approx(results.objective["mixture", "jaxnn"], rel=0.1)
    assert {"neuralnet", "spirals", "mixed file"} < set(results.index.levels[0])


def test_the_fits_and_the_public_calls_are_timed(tmp_path):
    speed.main(["--quick", "--out", str(tmp_path), "--only", "training", "calls"])
    assert pd.read_csv(tmp_path / "results.csv").tool.tolist() == ["jaxnn", "matrix products"]
    assert {"fit", "equation", "coefficients"} < set(pd.read_csv(tmp_path / "calls.csv").call)
