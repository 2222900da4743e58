"""The model in words."""

import textwrap

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import count, some
from jaxnn.results.account import given, training_facts
from jaxnn.results.fitted import Fitted
from jaxnn.results.meaning import meaning
from jaxnn.results.rare import how_well_found, score_order

LABEL_WIDTH = 12
WIDTH = 100
SLIGHT = 0.01  # of a score
BASELINES = {"linear": "a linear model", "constant": "a constant, which uses no predictors"}


class Text(str):
    """Text that shows without quotes at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def facts(fitted: Fitted) -> dict[str, str]:
    """What was fitted, and how, under short labels."""
    design = fitted.design
    inputs = max(members.network.sizes[0] for members in fitted.ensemble)
    lines = {
        "Formula": design.formula,
        "Task": _task(fitted),
        "Event": _event(fitted),
        "Predicts": meaning(fitted),
        "Rows": _rows(fitted),
        "Columns": f"{len(design.columns):,}, as {count(inputs, 'input')}: {some(design.columns)}",
        "Left out": "; ".join(f"{name or '(no name)'} {reason}" for name, reason in design.left_out),
        "Weighting": ", ".join(given(fitted, "weights", "class_weight")),
        "Folds": ", ".join(given(fitted, "groups", "time")),
    }
    lines |= fitted.training.notes
    lines |= training_facts(fitted)
    return {label: text for label, text in lines.items() if text}


def score_table(fitted: Fitted) -> pd.DataFrame:
    """The cross-validated scores of the network and its baselines, each with its standard error."""
    assessment = fitted.assessed("cv_table")
    columns = {}
    for model, scores in assessment.scores.items():
        columns[model] = scores
        columns[f"{model}_se"] = assessment.standard_errors[model]
    return pd.DataFrame(columns)


def readable_scores(fitted: Fitted) -> pd.DataFrame:
    """`score_table` as text: "0.040 ± 0.012"."""
    table = score_table(fitted)
    models = [model for model in table if not model.endswith("_se")]
    texts = {model: list(map(with_error, table[model], table[f"{model}_se"])) for model in models}
    order = score_order(list(table.index), fitted.assessed("cv_table").diagnostics)
    return pd.DataFrame(texts, table.index).loc[order]


def rare_finding(fitted: Fitted) -> str:
    """How well the held-out predictions find a rare class. Empty if there is none."""
    if fitted.assessment is None:
        return ""
    return " ".join(how_well_found(fitted.design.response, fitted.assessment.diagnostics))


def verdict(fitted: Fitted) -> str:
    """Whether the network earns its keep."""
    assessment = fitted.assessed("The verdict")
    if assessment.no_better_than:
        rival = BASELINES[assessment.no_better_than[-1]]
        if fitted.design.offsets and assessment.no_better_than[-1] == "constant":
            rival = "a constant beside the offset"
        return f"The network does no better than {rival}: it is not ahead by a standard error in {assessment.metric}."
    beaten = [BASELINES[model].partition(",")[0] for model in assessment.scores if model in BASELINES]
    text = f"By {assessment.metric}, the network beats {' and '.join(beaten)}."
    if "linear" in assessment.scores:
        ours, linear = (assessment.scores[model][assessment.metric] for model in ("network", "linear"))
        if abs(ours - linear) < SLIGHT * abs(linear):
            text += f" Its lead over the linear model is under {SLIGHT:.0%}."
    return text


def summarise(fitted: Fitted) -> Text:
    lines = [_labelled(label, text) for label, text in facts(fitted).items()]
    if fitted.assessment is None:
        return Text("\n".join([*lines, "", "Not cross-validated, because folds=None."]))
    if finding := rare_finding(fitted):
        lines += ["", textwrap.fill(finding, WIDTH)]
    title = f"Cross-validated scores ({count(fitted.assessment.folds, 'fold')}, ± one standard error)"
    table = readable_scores(fitted).to_string(col_space=18)
    return Text("\n".join([*lines, "", title, table, "", textwrap.fill(verdict(fitted), WIDTH)]))


def with_error(value: float, error: float) -> str:
    """Both to the place of the error's second digit, but with at most four digits of the value."""
    if not np.isfinite(value):
        return "undefined"
    finest = np.fmax(np.nan_to_num(error, posinf=0), abs(value) / 100) or 0.01
    places = 1 - int(np.floor(np.log10(finest)))
    form = f",.{max(places, 0)}f" if -9 < places < 9 else ".3g"
    if not np.isfinite(error):
        return f"{value:{form}}"
    return f"{value:{form}} ± {error:{form}}"


def _labelled(label: str, text: str) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=label.ljust(LABEL_WIDTH),
        subsequent_indent=" " * LABEL_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _task(fitted: Fitted) -> str:
    response = fitted.design.response
    if response.is_censored:
        return f"survival, with the times in {response.names[0]}"
    task = f"{response.task} of {', '.join(response.names)}"
    if not response.classes:
        return task
    return f"{task}, {count(len(response.classes), 'class')}: {some(response.classes)}"


def _event(fitted: Fitted) -> str:
    classes = fitted.design.response.classes
    if len(classes) != 2:
        return ""
    return f"{classes[1]}: thresholds, precision, recall and effects are of this class"


def _rows(fitted: Fitted) -> str:
    training = fitted.training
    if not training.rows_without_response:
        return f"{training.rows:,}"
    return f"{training.rows:,} used; {training.rows_without_response:,} without a response left out"
