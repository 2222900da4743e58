"""The summary of a model: what was fitted and how, its coefficients, its cross-validated scores and the verdict."""

import textwrap

import numpy as np
import pandas as pd

from jaxnn._utils.messages import as_source, count, some
from jaxnn.core.types import Status
from jaxnn.data.target import Response
from jaxnn.errors import SettingError
from jaxnn.fitted.predictions import check_level, meaning
from jaxnn.fitted.record import Fitted
from jaxnn.metrics.diagnostics import Diagnostics
from jaxnn.metrics.scorer import as_cost
from jaxnn.stats.significance import wald_table
from jaxnn.uncertainty.covariance import MAX_COEFFICIENTS, Coefficients, target_encoded_columns

RARE = 0.4  # a class is rare below this times an equal share: below 20% of the rows, if there are two
TOP_SHARE = 0.1  # of the rows: the most probable ones, in which a rare class's recall is reported
RARE_CLASS_SCORES = ("average_precision", "recall", "precision", "auc")
MAJORITY_CLASS_SCORES = ("error", "accuracy")

LABEL_WIDTH = 12
WIDTH = 100
SLIGHT = 0.01  # a relative lead that is too small to matter
BASELINES = {"linear": "a linear model", "constant": "a constant, which uses no predictors"}


def _given_settings(fitted: Fitted, *names: str) -> list[str]:
    """The text name=value for each of these settings that the caller gave."""
    return [f"{name}={fitted.training.given[name]}" for name in names if name in fitted.training.given]


def _plain_facts(fitted: Fitted) -> dict[str, str]:
    training = fitted.training
    net = fitted.ensemble.members[0].network
    chosen = {name: source.replace("'", "") for name, source in training.chosen.items()}
    kind = "linear" if net.is_linear else f"{chosen['activation']} units"
    if net.shortcuts:
        kind += " with shortcuts"
    shape = f"{'-'.join(map(str, net.sizes))}, {kind}, {count(net.weight_count, 'weight')}"
    method = [f"{net.family.label} loss", f"{net.penalty} penalty", f"solver {chosen['solver']}"]
    method += [f"{name} {chosen[name]}" for name in ("learning_rate", "batch_size", "validation") if name in chosen]
    combined = "averaged" if chosen["combine"] == "average" else "the best kept"
    if fitted.is_additive:
        method[1] = "group lasso penalty"
        shape = f"additive, {count(net.weight_count, 'weight')}"
    form = _given_settings(fitted, "additive") or [f"hidden={chosen['hidden']}"]
    return {
        "Network": f"{shape}; {form[0]}, decay={chosen['decay']}",
        "Training": ", ".join(method),
        "Search": _search(fitted),
        "Restarts": f"{len(training.termination.status):,}, {combined}: {_terminations(fitted)}",
    }


def _automatic_facts(fitted: Fitted) -> dict[str, str]:
    training = fitted.training
    tried = pd.DataFrame(training.candidates)
    weights = tried.groupby("learner", sort=False)["weight"].sum()
    learners = some(weights.index)
    ranked = weights[weights > 0].sort_values(ascending=False, kind="stable")
    blend = ", ".join(f"{name} {weight:.0%}" for name, weight in ranked.items())
    kept = len(training.termination.status)
    source = "refitted on all rows" if fitted.ensemble.before_refit else "from all folds"
    converged = int((training.termination.status == Status.CONVERGED).sum())
    counts = {"converged": converged, "took a planned number of steps": kept - converged}
    terminations = " and ".join(f"{n:,} {termination}" for termination, n in counts.items() if n)
    return {
        "Model": ", ".join(["automatic", *_given_settings(fitted, "loss", "effort", "restarts", "metric")]),
        "Tried": f"{count(len(tried), 'candidate')} of the learners {learners}; {training.fits:,} fits in all",
        "Kept": f"a blend of {kept:,} networks {source}: {blend}",
        "Restarts": f"of the networks kept, {terminations}",
    }


def _search(fitted: Fitted) -> str:
    if fitted.assessment is None:
        return ""
    columns = fitted.training.candidates
    metric = fitted.assessment.metric
    tried = len(columns.get(metric, ()))
    if tried < 2:
        return ""
    varied = [name for name in columns if name.removesuffix("_se") not in fitted.scorer.names]
    grid = " × ".join(f"{name} ({some(dict.fromkeys(columns[name]))})" for name in varied)
    return f"the best {metric} of {tried:,} candidates: {grid}; {fitted.training.fits:,} fits in all"


def _terminations(fitted: Fitted) -> str:
    termination = fitted.training.termination
    statuses, counts = np.unique(termination.status, return_counts=True)
    terminations = ", ".join(f"{n:,} {Status(status).text}" for status, n in zip(statuses, counts, strict=True))
    alive = termination.take(termination.status != Status.DIVERGED)
    return f"{terminations}; {_span(alive.steps, ',d')} steps; objective {_span(alive.objective, '.4g')}"


def _span(values: np.ndarray, form: str) -> str:
    return " to ".join(dict.fromkeys(f"{value:{form}}" for value in (values.min(), values.max())))


def rare_class(diagnostics: Diagnostics) -> int | None:
    """The position of the rarest class that occurs, if it is rare."""
    if not diagnostics.confusion.size:
        return None
    totals = diagnostics.confusion.sum(1)
    shares = np.where(totals > 0, totals / totals.sum(), 1)
    return int(shares.argmin()) if shares.min() < RARE / len(shares) else None


def score_order(names: list[str], diagnostics: Diagnostics) -> list[str]:
    """The order in which scores are shown. With a rare class, those that show whether it is found come first."""
    rare = rare_class(diagnostics)
    if rare is None:
        return names
    leading = RARE_CLASS_SCORES if rare == 1 else ("auc",)
    first = [name for name in leading if name in names]
    others = [name for name in names if name not in first]
    return first + sorted(others, key=lambda name: name in MAJORITY_CLASS_SCORES)


def how_well_found(response: Response, diagnostics: Diagnostics, rows: str = "held-out rows") -> list[str]:
    """Sentences on the recall of a rare class. Empty if no class is rare."""
    rare = rare_class(diagnostics)
    if rare is None:
        return []
    label = response.classes[rare]
    totals = diagnostics.confusion.sum(1)
    share = totals[rare] / totals.sum()
    caught = diagnostics.confusion[rare, rare] / totals[rare]
    sentences = [
        f"The class “{label}” is rare, at {percent(share)} of the rows.",
        f"The {TOP_SHARE:.0%} of {rows} with its highest probability hold "
        f"{percent(_recall_at_top(diagnostics, rare, share))} of its cases.",
    ]
    by_likeliest = f"Predicting the likeliest class finds {percent(caught)}"
    if len(totals) == 2 and rare == 0:
        advice = f"To make it the event of thresholds, precision and recall, fit with positive={as_source(label)}."
        return [*sentences, f"{by_likeliest}.", advice]
    if diagnostics.tally is None:
        return [*sentences, f"{by_likeliest}."]
    best = diagnostics.tally.best()
    by_threshold = (
        f"A threshold of {best['threshold']:g} flags {percent(best['flagged'])} of the rows and finds "
        f"{percent(best['recall'])}, with {percent(best['precision'])} of the flags right."
    )
    return [*sentences, by_threshold, f"{by_likeliest}."]


def percent(share: float) -> str:
    """Formats a whole percentage, with more digits near 0% and 100%."""
    if 0 < share < 0.0995:
        return f"{100 * share:.2g}%"
    if 0.99 < share < 1:
        return f"{100 - float(f'{100 - 100 * share:.2g}'):g}%"
    return f"{share:.0%}"


def _recall_at_top(diagnostics: Diagnostics, rare: int, share: float) -> float:
    """The recall among the rows of highest probability, read from the ROC curve."""
    if len(diagnostics.roc) > 1:
        false, true = diagnostics.roc[rare]
    elif rare == 1:
        false, true = diagnostics.roc[0]
    else:  # the curve is the second class's, and the first's is its mirror image
        true, false = 1 - diagnostics.roc[0, :, ::-1]
    return float(np.interp(TOP_SHARE, share * true + (1 - share) * false, true))


class Text(str):
    """Text that shows without quotes at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def facts(fitted: Fitted) -> dict[str, str]:
    """The summary's lines on what was fitted and how, by label."""
    design = fitted.design
    inputs = max(len(member.preprocessor.layout) for member in fitted.ensemble.members)
    lines = {
        "Formula": design.formula,
        "Task": _task(fitted),
        "Event": _event(fitted),
        "Predicts": meaning(fitted),
        "Rows": _rows(fitted),
        "Columns": f"{len(design.columns):,}, as {count(inputs, 'input')}: {some(design.columns)}",
        "Left out": "; ".join(f"{name or '(no name)'} {reason}" for name, reason in design.left_out),
        "Weighting": ", ".join(_given_settings(fitted, "weights", "class_weight")),
        "Folds": ", ".join(_given_settings(fitted, "groups", "time")),
    }
    lines |= fitted.training.notes
    lines |= coefficient_caveats(fitted.coefficients)
    lines |= _plain_facts(fitted) if fitted.is_plain else _automatic_facts(fitted)
    return {label: text for label, text in lines.items() if text}


def score_table(fitted: Fitted) -> pd.DataFrame:
    """The cross-validated scores of the network and its baselines, each with its standard error."""
    assessment = fitted.assessed("cv_table")
    return tabulate_scores(assessment.scores, assessment.standard_errors)


def tabulate_scores(scores: dict[str, dict[str, float]], standard_errors: dict[str, dict[str, float]]) -> pd.DataFrame:
    """A row for each score, and for each model a column of values and one of standard errors, `<model>_se`."""
    columns = {}
    for model in scores:
        columns[model] = scores[model]
        columns[f"{model}_se"] = standard_errors[model]
    return pd.DataFrame(columns)


def format_scores(table: pd.DataFrame) -> pd.DataFrame:
    """A table of `tabulate_scores` as text, with a column for each model: "0.040 ± 0.012"."""
    models = [model for model in table if not model.endswith("_se")]
    texts = {model: list(map(with_error, table[model], table[f"{model}_se"])) for model in models}
    return pd.DataFrame(texts, table.index)


def coefficient_table(fitted: Fitted, level: float = 0.95) -> pd.DataFrame:
    """A linear model's estimates, with standard errors, confidence intervals and p-values."""
    check_level(level)
    found = fitted.coefficients
    if found is None:
        raise SettingError(f"This model has no coefficients to test: {_why_no_coefficients(fitted)}.")
    response = fitted.design.response
    index = pd.Index(found.terms, name="term")
    if len(found.estimates) > 1:
        outputs = response.output_labels[-len(found.estimates) :]
        index = pd.MultiIndex.from_product([outputs, found.terms], names=["output", "term"])
    return wald_table(found.estimates.ravel(), found.std_errors.ravel(), index, level, found.degrees)


def _why_no_coefficients(fitted: Fitted) -> str:
    contrast = "call jaxnn.contrast for a column's effect with a valid interval"
    member = fitted.ensemble.members[0]
    if fitted.is_additive:
        return f"it is a sum of penalized curves. Call rating_table for those, or {contrast}"
    if not fitted.is_plain or not member.network.is_linear:
        return f"it has hidden layers. Fit with hidden=[], decay=0, or {contrast}, or effects for its shape"
    if many := target_encoded_columns(member, fitted.design):
        return (
            f"{many[0]!r} has too many levels for a coefficient each. Merge some; or if it "
            f"names subjects, leave it out and give groups={many[0]!r}; or {contrast}"
        )
    if member.network.weight_count > MAX_COEFFICIENTS:
        return f"it has more than {MAX_COEFFICIENTS:,} weights. Fit fewer columns, or {contrast}"
    return f"a penalty, monotone or validation biases them. Fit with just hidden=[], decay=0, or {contrast}"


def coefficient_caveats(found: Coefficients | None) -> dict[str, str]:
    """The standard errors that are missing or too small, and why, under the summary's labels."""
    if found is None:
        return {}
    caveats = {}
    if found.collinear:
        caveats["Collinear"] = f"{some(found.collinear)}: determined by earlier columns, so without an estimate"
    if found.separated:
        caveats["Separated"] = (
            f"{some(found.separated)}: some rows are separated perfectly, so the estimates run off to infinity. "
            "Merge rare levels, or give a small decay"
        )
    if found.overdispersion:
        caveats["Dispersion"] = (
            f"Pearson's is {found.overdispersion:,.2f} where the standard errors assume 1, so they should be "
            f'{found.overdispersion**0.5:,.2f} times as large. Use loss="negative_binomial" for counts, or groups='
        )
    return caveats


def readable_scores(fitted: Fitted) -> pd.DataFrame:
    """The cross-validated scores as text, in the summary's order."""
    table = format_scores(score_table(fitted))
    return table.loc[score_order(list(table.index), fitted.assessed("cv_table").diagnostics)]


def rare_finding(fitted: Fitted) -> str:
    """How well the held-out predictions find a rare class. Empty if there is none."""
    if fitted.assessment is None:
        return ""
    return " ".join(how_well_found(fitted.design.response, fitted.assessment.diagnostics))


def verdict(fitted: Fitted) -> str:
    """Whether the network beats its baselines, in a sentence."""
    assessment = fitted.assessed("The verdict")
    if assessment.no_better_than:
        baseline = assessment.no_better_than[-1]
        rival = (
            "a constant beside the offset" if fitted.design.offsets and baseline == "constant" else BASELINES[baseline]
        )
        metric = assessment.metric
        own, its = as_cost(metric, np.array([assessment.scores[model][metric] for model in ("network", baseline)]))
        if its - own > SLIGHT * abs(its):
            return f"The network may be no better than {rival}: its lead in {metric} is not significant."
        return f"The network does no better than {rival}: it has no significant lead in {metric}."
    beaten = [BASELINES[model].partition(",")[0] for model in assessment.scores if model in BASELINES]
    text = f"By {assessment.metric}, the network beats {' and '.join(beaten)}."
    if "linear" in assessment.scores:
        ours, linear = (assessment.scores[model][assessment.metric] for model in ("network", "linear"))
        if abs(ours - linear) < SLIGHT * abs(linear):
            text += f" Its lead over the linear model is under {SLIGHT:.0%}."
    return text


def summarise(fitted: Fitted) -> Text:
    """The text of `Model.summary`."""
    lines = [labelled(label, text) for label, text in facts(fitted).items()]
    if fitted.coefficients is not None:
        table = coefficient_table(fitted).to_string(float_format="{:.4g}".format, max_rows=60, index_names=False)
        lines += ["", "Coefficients, with 95% intervals", table]
    if fitted.assessment is None:
        return Text("\n".join([*lines, "", "Not cross-validated, because folds=None."]))
    if finding := rare_finding(fitted):
        lines += ["", textwrap.fill(finding, WIDTH)]
    title = f"Cross-validated scores ({count(fitted.assessment.folds, 'fold')}, ± one standard error)"
    scores = readable_scores(fitted).to_string(col_space=18)
    return Text("\n".join([*lines, "", title, scores, "", textwrap.fill(verdict(fitted), WIDTH)]))


def with_error(value: float, error: float) -> str:
    """The text "value ± error", rounded to the error's second digit, or at most the value's fourth."""
    if not np.isfinite(value):
        return "undefined"
    finest = np.fmax(np.nan_to_num(error, posinf=0), abs(value) / 100) or 0.01
    places = 1 - int(np.floor(np.log10(finest)))
    form = f",.{max(places, 0)}f" if -9 < places < 9 else ".3g"
    if not np.isfinite(error):
        return f"{value:{form}}"
    return f"{value:{form}} ± {error:{form}}"


def labelled(label: str, text: str) -> str:
    """A line of the summary, wrapped under its label."""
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
