"""What the supplied table gives the report, computed once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn.encoders.cases import Cases
from jaxnn.explain.cases import read_cases
from jaxnn.explain.quality import Outcomes, held_out_outcomes, outcomes
from jaxnn.explain.timeline import dates_of
from jaxnn.results.assessment import HeldOut
from jaxnn.results.fitted import Fitted
from jaxnn.results.training import fingerprint
from jaxnn.tables.frames import Table, is_bare

MOST_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Evidence:
    rows: int  # of the whole table
    cases: Cases  # all of them, or a sample
    is_training: bool
    scored: Outcomes | None  # the rows with a response, as the model predicts them
    fairest: Outcomes | None  # the same with their held-out predictions, where those are at hand
    dates: pd.Series | None  # of the rows that `fairest` was made from


def gather(fitted: Fitted, data: Table, held_out: HeldOut | None) -> Evidence:
    table = data if is_bare(data) else fitted.design.frame(data)
    whole = read_cases(fitted, table)
    cases = whole
    if len(whole) > MOST_ROWS:
        cases = whole.take(np.sort(np.random.default_rng(0).choice(len(whole), MOST_ROWS, replace=False)))
    if not cases.has_response.any():
        return Evidence(len(whole), cases, False, None, None, None)

    labelled = whole.take(whole.has_response)
    is_training = fingerprint(labelled) == fitted.training.fingerprint
    scored = outcomes(fitted, cases.take(cases.has_response))
    fairest = held_out_outcomes(fitted, labelled, held_out)
    dated = labelled if fairest else scored.cases
    dates = None if fitted.design.response.is_censored else dates_of(fitted, table, dated)
    return Evidence(len(whole), cases, is_training, scored, fairest or scored, dates)
