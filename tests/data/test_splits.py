import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms

from jaxnn.data.splits import hold_out, make_folds
from jaxnn.errors import SettingError

CLASSES = np.repeat([0, 1, 2], [70, 29, 1])
GROUPS = np.arange(100) // 4


def held(folds):
    return [fold.test.tolist() for fold in folds]


def test_a_count_is_stratified_and_seeded():
    folds = make_folds(5, rows=100, classes=CLASSES, seed=0)
    counts = np.array([np.bincount(CLASSES[fold.test], minlength=3) for fold in folds])
    assert np.ptp(counts, axis=0).max() <= 1
    assert counts.sum(axis=1).tolist() == [20] * 5
    assert held(folds) == held(make_folds(5, rows=100, classes=CLASSES, seed=0))
    assert held(folds) != held(make_folds(5, rows=100, classes=CLASSES, seed=1))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 8)), min_size=2), st.integers(2, 9), st.floats(0.01, 0.99))
def test_rows_are_held_out_once_and_groups_stay_whole(rows, count, share):
    classes, groups = np.array([(0, 0), (1, 1), *rows]).T
    for by in (None, groups):
        options = {"rows": len(groups), "classes": classes, "groups": by, "seed": 0}
        folds = make_folds(min(count, len(set(groups))), **options)
        assert sorted(np.concatenate(held(folds))) == list(range(len(groups)))
        for train, test in [*((fold.train, fold.test) for fold in folds), hold_out(share, **options)]:
            assert min(len(train), len(test)) > 0
            assert sorted([*train, *test]) == list(range(len(groups)))
            assert by is None or not set(by[train]) & set(by[test])


def test_groups_are_balanced_by_class():
    classes = (GROUPS < 5).astype(int)
    folds = make_folds(5, rows=100, classes=classes, groups=GROUPS, seed=0)
    assert [np.bincount(classes[fold.test]).tolist() for fold in folds] == [[16, 4]] * 5
    assert len(hold_out(0.2, rows=100, groups=GROUPS, seed=0)[1]) == 20


def test_labels_are_kept():
    folds = make_folds(pd.Series(["b", "a", "b"], index=[5, 5, 1]), rows=3, seed=0)
    assert [(fold.label, fold.train.tolist(), fold.test.tolist()) for fold in folds] == [
        ("a", [0, 2], [1]),
        ("b", [1], [0, 2]),
    ]


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (ms.TimeSeriesSplit(3), None),
        (ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1), None),
        (ms.GroupKFold(3), GROUPS),
    ],
)
def test_a_splitter_gives_its_own_folds(splitter, groups):
    folds = make_folds(splitter, rows=100, groups=groups, seed=0)
    for fold, (train, test) in zip(folds, splitter.split(CLASSES, groups=groups), strict=True):
        assert (fold.train.tolist(), fold.test.tolist()) == (train.tolist(), test.tolist())


@pytest.mark.parametrize("splitter", [ms.KFold(shuffle=True), ms.RepeatedKFold(), ms.ShuffleSplit()])
def test_a_shuffling_splitter_leaves_global_state_alone(splitter):
    before = np.random.get_state()
    assert held(make_folds(splitter, rows=100, seed=0)) == held(make_folds(splitter, rows=100, seed=0))
    np.testing.assert_equal(np.random.get_state(), before)
    assert splitter.random_state is None


def test_a_validation_share_is_stratified_and_takes_no_whole_class():
    assert np.bincount(CLASSES[hold_out(0.2, rows=100, classes=CLASSES, seed=0)[1]]).tolist() == [14, 6]
    assert set(CLASSES[hold_out(0.9, rows=100, classes=CLASSES, seed=0)[0]]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("folds", "groups", "message"),
    [
        (1, None, "at least 2"),
        (101, None, "100 rows"),
        (30, GROUPS, "25 groups"),
        (2.5, None, "give a count"),
        ("five", None, "give a count"),
        (None, None, "give a count"),
        ([1, 2], None, "2 labels for 100"),
        ([1] * 100, None, "same label"),
        ([1, None] * 50, None, "row 2"),
        ([1, 2] * 50, GROUPS, "group 0"),
        (ms.KFold(3), GROUPS, "group 8"),
        (ms.GroupKFold(3), None, "groups"),
        (ms.StratifiedKFold(3), None, "classes"),
    ],
)
def test_bad_folds_are_named(folds, groups, message):
    with pytest.raises(SettingError, match=message):
        make_folds(folds, rows=100, groups=groups, seed=0)
