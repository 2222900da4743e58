from jaxnn.families import get_family
from jaxnn.features.dataset import Dataset
from jaxnn.features.layout import make_layout
from jaxnn.features.learn_design import learn_design
from jaxnn.features.preprocessor import fit_preprocessor, learn_response_scale


class Learned:
    """A table's encoding, learned from some of its rows. Called with a table, it gives (rows, inputs)."""

    def __init__(self, formula, table, weights=None, rows=slice(None), max_one_hot=200, task=None, **options):
        self.design = learn_design(formula, table, task=task)
        y, known = self.design.targets(table)
        everything = Dataset(self.design.predictors(table, warns=False), y, known.astype(float))
        self.layout = make_layout(everything.counted().predictors, max_one_hot)
        self.cases = everything.take(rows)
        if weights is not None:
            self.cases = Dataset(self.cases.predictors, self.cases.y, weights)
        self.family = get_family("squared", self.design.response.width)
        self.response = learn_response_scale(self.family, self.cases)
        self.preprocessor, self.replaced = fit_preprocessor(self.layout, self.cases, self.response, **options)

    def __call__(self, table, dtype=float):
        return self.preprocessor.inputs(self.design.predictors(table, warns=False), dtype).T
