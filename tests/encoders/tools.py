from jaxnn.encoders.cases import Cases
from jaxnn.encoders.encoding import learn_encoding, learn_response_scale
from jaxnn.encoders.layout import lay_out
from jaxnn.encoders.learn import learn_design
from jaxnn.families import get_family


class Learned:
    """A table's encoding, learned from some of its rows. Called with a table, it gives (rows, inputs)."""

    def __init__(self, formula, table, weights=None, rows=slice(None), most_indicators=200, task=None, **options):
        self.design = learn_design(formula, table, task=task)
        y, known = self.design.targets(table)
        everything = Cases(self.design.predictors(table, warns=False), y, known.astype(float))
        self.layout = lay_out(everything.counted().predictors, most_indicators)
        self.cases = everything.take(rows)
        if weights is not None:
            self.cases = Cases(self.cases.predictors, self.cases.y, weights)
        self.family = get_family("squared", self.design.response.width)
        self.response = learn_response_scale(self.family, self.cases)
        self.encoding, self.replaced = learn_encoding(self.layout, self.cases, self.response, **options)

    def __call__(self, table, dtype=float):
        return self.encoding.inputs(self.design.predictors(table, warns=False), dtype).T
