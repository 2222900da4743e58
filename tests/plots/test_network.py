import itertools
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import same_color

from jaxnn import core, plots
from jaxnn.errors import DataError, SettingError
from jaxnn.fitted.record import Wiring
from jaxnn.plots import style


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def wiring(sizes, shortcuts=False):
    net = core.Network(sizes, shortcuts=shortcuts)
    params = core.unflatten(net, np.random.default_rng(0).normal(size=net.weight_count))
    inputs, outputs = (tuple(f"{kind} {k}" for k in range(n)) for kind, n in [("input", sizes[0]), ("y", sizes[-1])])
    return Wiring(net, params, inputs, outputs, "Start 1 of 1")


@pytest.mark.parametrize(("sizes", "shortcuts"), [((1, 1), False), ((4, 5, 4, 3), False), ((2, 5, 5, 1), True)])
def test_each_weight_is_a_link_coloured_by_sign_and_sized_by_weight(sizes, shortcuts):
    drawn = wiring(sizes, shortcuts)
    links, weights = plots.network(drawn).collections[0], sorted(core.flatten(drawn.params), key=abs)
    assert same_color(links.get_colors()[:, :3], [style.POSITIVE if w > 0 else style.NEGATIVE for w in weights])
    assert (np.diff(links.get_linewidths()) > 0).all()
    assert len(plots.network(drawn, intercept=False).collections[0].get_segments()) == len(weights) - sum(sizes[1:])


def test_a_link_joins_the_units_of_its_weight():
    drawn = wiring((2, 3, 2), shortcuts=True)
    point = np.zeros(drawn.network.weight_count)
    params = core.unflatten(drawn.network, point)
    params[1]["w"][0, 1] = -2.5
    ax = plots.network(replace(drawn, params=params))
    (link,), inputs, outputs = ax.collections[0].get_segments(), ax.collections[1], ax.collections[3]
    np.testing.assert_allclose(link[[0, -1]], [inputs.get_offsets()[1], outputs.get_offsets()[0]])
    assert "−2.5" in [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("sizes", [(2, 1, 1), (4, 5, 4, 3), (20, 20, 3), (100, 100, 100), (400, 3, 1)])
@pytest.mark.parametrize("own_axes", [False, True])
def test_labels_never_overlap_and_stay_in_the_figure(sizes, own_axes):
    ax = plots.network(wiring(sizes), show_weights=True, ax=pyplot.subplots()[1] if own_axes else None)
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_wide_network_names_every_input_and_says_what_it_leaves_out():
    drawn = wiring((100, 100, 1))
    texts = [text.get_text() for text in plots.network(drawn).texts]
    assert set(drawn.input_names) <= set(texts)
    assert "The strongest 401 of 10,201 links." in texts


def test_names_are_drawn_as_typed_and_global_settings_are_left_alone():
    before, names = dict(mpl.rcParams.copy()), (r"$\nonsense{$", "_US$ per A$")
    ax = plots.network(replace(wiring((2, 1)), input_names=names, caption=names[0]))
    legend = style.legend(ax, [ax.plot([], [])[0]] * 2, names)
    ax.figure.canvas.draw()  # a formula that cannot be parsed would raise here
    assert [text.get_text().replace(r"\$", "$") for text in legend.get_texts()] == list(names)
    assert {**mpl.rcParams.copy(), "backend": None} == {**before, "backend": None}


def test_what_cannot_be_drawn_is_refused_before_a_figure_is_made():
    drawn = wiring((2, 1))
    for subject, options in [("iris", {}), (drawn, {"member": 1}), (drawn, {"col_hidden": "blu"})]:
        with pytest.raises(SettingError):
            plots.network(subject, **options)
    drawn.params[0]["w"][0, 0] = np.nan
    with pytest.raises(DataError, match="not finite"):
        plots.network(drawn)
    assert not pyplot.get_fignums()
