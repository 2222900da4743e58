from pathlib import Path

import pandas as pd
import pytest

import jaxnn


@pytest.fixture(scope="session")
def tables():
    golden = {path.name: pd.read_csv(path) for path in (Path(__file__).parent / "golden").glob("*.csv")}
    return golden | {"iris.csv": jaxnn.datasets.iris()}


@pytest.fixture
def cars(tables):
    return tables["mtcars01.csv"].copy()


@pytest.fixture
def iris(tables):
    return tables["iris.csv"].copy()
