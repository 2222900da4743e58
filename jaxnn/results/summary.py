"""The model in words."""

import textwrap

import numpy as np
import pandas as pd

from jaxnn.core.engine.train import Status
from jaxnn.results.fitted import Fitted

LABEL_WIDTH, WIDTH = 12, 100
MOST_NAMES = 12
PLAIN_RECIPES = {"small": "a small tanh network", "log-linear": "a log-linear model", "linear": "a linear model"}
BASELINES = {"linear": "a linear model", "constant": "a constant, which uses no predictors"}


class Text(str):
    """Text that shows without quotes at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def facts(fitted: Fitted) -> dict[str, str]:
    """What was fitted, and how, under short labels."""
    design, training, response = fitted.design, fitted.training, fitted.design.response
    classes = f", {count(len(response.classes), 'class')}: {_some(response.classes)}" if response.classes else ""
    dropped = training.rows_without_response
    lines = {
        "Formula": design.formula,
        "Task": f"{response.task} of {', '.join(response.names)}{classes}",
        "Rows": f"{training.rows:,}" + (f" used; {dropped:,} without a response left out" if dropped else ""),
        "Columns": f"{len(design.columns):,}, as {count(len(design.inputs), 'input')}: "
        + _some([column.name for column in design.columns]),
        "Left out": "; ".join(f"{name or '(no name)'} {reason}" for name, reason in design.left_out),
        "Weighting": ", ".join(_given(fitted, "weights", "class_weight", "groups")),
        **(_plain_facts(fitted) if fitted.is_plain else _automatic_facts(fitted)),
    }
    return {label: text for label, text in lines.items() if text}


def score_table(fitted: Fitted) -> pd.DataFrame:
    """The cross-validated scores of the network and its baselines, each with its standard error."""
    assessment = fitted.assessed("cv_table")
    columns = {}
    for model, scores in assessment.scores.items():
        columns[model], columns[f"{model}_se"] = scores, assessment.standard_errors[model]
    return pd.DataFrame(columns)


def readable_scores(fitted: Fitted) -> pd.DataFrame:
    """`score_table` as text: "0.040 ± 0.012"."""
    table = score_table(fitted)
    models = [model for model in table if not model.endswith("_se")]
    return pd.DataFrame({m: list(map(with_error, table[m], table[f"{m}_se"])) for m in models}, table.index)


def verdict(fitted: Fitted) -> str:
    """Whether the network earns its keep."""
    assessment = fitted.assessed("The verdict")
    baselines = [BASELINES[model] for model in assessment.scores if model in BASELINES]
    if assessment.no_better_than:
        rival = BASELINES[assessment.no_better_than[-1]]
        return f"The network does no better than {rival}: it is not ahead by a standard error in {assessment.metric}."
    return f"By {assessment.metric}, the network beats {' and '.join(b.partition(',')[0] for b in baselines)}."


def summarise(fitted: Fitted) -> Text:
    lines = [
        textwrap.fill(
            text,
            WIDTH,
            initial_indent=label.ljust(LABEL_WIDTH),
            subsequent_indent=" " * LABEL_WIDTH,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in facts(fitted).items()
    ]
    if fitted.assessment is None:
        return Text("\n".join([*lines, "", "Not cross-validated, because folds=None."]))
    title = f"Cross-validated scores ({count(fitted.assessment.folds, 'fold')}, ± one standard error)"
    table = readable_scores(fitted).to_string(col_space=18)
    return Text("\n".join([*lines, "", title, table, "", textwrap.fill(verdict(fitted), WIDTH)]))


def with_error(value: float, error: float) -> str:
    """Both to the place of the error's second digit, but with at most four digits of the value."""
    if not np.isfinite(value):
        return "undefined"
    places = 1 - int(np.floor(np.log10(np.fmax(np.nan_to_num(error, posinf=0), abs(value) / 100) or 0.01)))
    form = f",.{max(places, 0)}f" if -9 < places < 9 else ".3g"
    return f"{value:{form}} ± {error:{form}}" if np.isfinite(error) else f"{value:{form}}"


def _some(values: object) -> str:
    names = list(map(str, values))  # type: ignore[call-overload]
    return ", ".join(names[:MOST_NAMES]) + (f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else "")


def _given(fitted: Fitted, *names: str) -> list[str]:
    return [f"{name}={fitted.training.given[name]}" for name in names if name in fitted.training.given]


def _plain_facts(fitted: Fitted) -> dict[str, str]:
    training, net = fitted.training, fitted.ensemble[0].network
    chosen = {name: source.replace("'", "") for name, source in training.chosen.items()}
    loss = f"quantile {net.loss}" if isinstance(net.loss, float) else chosen["loss"]
    kind = f"{chosen['activation']} units" if len(net.sizes) > 2 else "linear"
    shape = f"{'-'.join(map(str, net.sizes))}, {kind}{' with shortcuts' * net.shortcuts}"
    details = [f"{name} {chosen[name]}" for name in ("learning_rate", "batch_size", "validation") if name in chosen]
    return {
        "Network": f"{shape}, {count(net.weight_count, 'weight')}; hidden={chosen['hidden']}, decay={chosen['decay']}",
        "Training": ", ".join([f"{loss} loss", f"{net.penalty} penalty", f"solver {chosen['solver']}", *details]),
        "Search": _search(fitted),
        "Restarts": f"{len(training.status):,}, {'averaged' if chosen['combine'] == 'average' else 'the best kept'}: "
        + _endings(fitted),
    }


def _automatic_facts(fitted: Fitted) -> dict[str, str]:
    training, tried = fitted.training, pd.DataFrame(fitted.training.candidates).groupby("recipe", sort=False)["share"]
    counts, shares = tried.size(), tried.sum().sort_values(ascending=False, kind="stable")
    deep = counts.drop(list(PLAIN_RECIPES), errors="ignore")
    kinds = [
        f"deep networks by {count(len(deep), 'recipe')} ({_some(deep.index)}), each at {deep.max()} stopping points"
    ]
    kinds = kinds * bool(len(deep)) + [
        f"{text} at {counts[name]} decays" for name, text in PLAIN_RECIPES.items() if name in counts
    ]
    converged = int((training.status == Status.CONVERGED).sum())
    endings = {"converged": converged, "took a planned number of steps": len(training.status) - converged}
    return {
        "Model": ", ".join(["automatic", *_given(fitted, "loss", "effort", "restarts", "metric")]),
        "Tried": f"{'; '.join(kinds)}; {training.fits:,} fits in all",
        "Kept": f"a blend of {len(training.status):,} networks from all folds: "
        + ", ".join(f"{name} {share:.0%}" for name, share in shares[shares > 0].items()),
        "Restarts": "of the networks kept, " + " and ".join(f"{n:,} {ending}" for ending, n in endings.items() if n),
    }


def _search(fitted: Fitted) -> str:
    columns, assessment = fitted.training.candidates, fitted.assessment
    if assessment is None or (tried := len(columns.get(assessment.metric, ()))) < 2:
        return ""
    varied = [name for name in columns if name.removesuffix("_se") not in fitted.scorer.names]
    grid = " × ".join(f"{name} ({_some(dict.fromkeys(columns[name]))})" for name in varied)
    return f"the best {assessment.metric} of {tried:,} candidates: {grid}; {fitted.training.fits:,} fits in all"


def _endings(fitted: Fitted) -> str:
    training = fitted.training
    endings = ", ".join(
        f"{n:,} {Status(s).text}" for s, n in zip(*np.unique(training.status, return_counts=True), strict=True)
    )
    alive = training.status != Status.DIVERGED
    return f"{endings}; {_span(training.steps[alive], ',d')} steps; objective {_span(training.objective[alive], '.4g')}"


def _span(values: np.ndarray, form: str) -> str:
    return " to ".join(dict.fromkeys(f"{value:{form}}" for value in (values.min(), values.max())))
