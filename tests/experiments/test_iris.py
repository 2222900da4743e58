import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import jaxnn
from experiments import iris
from jaxnn import core
from jaxnn.r_interface.arguments import to_core

pytestmark = pytest.mark.slow


def test_it_prints_the_figures_of_the_lecture(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(jaxnn, "enable_cache", lambda: None)
    iris.main(["--quick", "--out", str(tmp_path)])
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert "0.05263158, 0, 0.03448276, 0.08, 0\nmean 0.03342287, sd 0.034546" in printed
    assert "fold 2 has 1 wrong of 30" in printed
    assert pd.read_csv(tmp_path / "results.csv").steps.tolist() == iris.RECORDED["steps"]
    assert len(pd.read_csv(tmp_path / "starts.csv")) == 8
    assert {path.stem for path in tmp_path.glob("*.png")} == {"network", "species", "luck"}


def test_the_batch_from_the_recorded_starts_is_the_lecture():
    starts = to_core(core.Network((4, 5, 4, 3)), np.array(iris.RECORDED["startweights"]))
    (result,) = iris.repeat(iris.split(), starts[:, None]).itertuples()
    assert (result.steps, result.best_fold) == (sum(iris.RECORDED["steps"]), 2)
    assert result.cv_error == pytest.approx(np.mean(iris.RECORDED["cv_error"]))
    assert result.test_error == pytest.approx(iris.RECORDED["test_error"])
