"""The report's first lines: the model in a few plain sentences, and what to beware of."""

from collections.abc import Iterator, Mapping

import numpy as np

from jaxnn._plumbing.wording import count, some
from jaxnn.report.drivers import Drivers
from jaxnn.report.evidence import Evidence
from jaxnn.report.numbers import figure
from jaxnn.report.quality import diagnostics_of
from jaxnn.results.fitted import Fitted
from jaxnn.results.meaning import meaning, survival_family
from jaxnn.results.rare import how_well_found, percent, rare_class

LEADING_COLUMNS = 3
MINOR = 0.05  # of the largest importance
FEW_ROWS = 200
NEARLY_PERFECT = 0.995  # r2 or auc
HARMLESS_NOTES = ("Events", "Monotone", "Never < 0", "Time", "Vectors")


def in_short(fitted: Fitted, evidence: Evidence, drivers: Drivers) -> list[str]:
    """Paragraphs."""
    parts = (_purpose(fitted), _how_good(fitted, evidence), _comparison(fitted), _what_drives(drivers))
    return [part for part in parts if part]


def _purpose(fitted: Fitted) -> str:
    response = fitted.design.response
    what = _joined(list(response.names))
    if len(response.classes) == 2:
        what = f"the probability that {what} is “{response.classes[1]}”"
    elif response.classes:
        what += f", one of {len(response.classes):,} classes,"
    columns = fitted.design.learned_columns
    source = _joined(list(columns)) if len(columns) <= LEADING_COLUMNS else count(len(columns), "column")
    if given := _given(fitted):
        source += f", given {given}"
    text = f"This model predicts {what} from {source}. It learned from {count(fitted.training.rows, 'row')}."
    if response.is_censored:
        horizon = survival_family(fitted, "The report").knots[-1]
        text += f" For each row it gives the chance of lasting to any time, and the mean time up to {horizon:,g}."
    return text


def _given(fitted: Fitted) -> str:
    """The columns of the offsets, such as an exposure. Even the simplest guess has them."""
    return _joined([offset.name for offset in fitted.design.offsets])


def _how_good(fitted: Fitted, evidence: Evidence) -> str:
    scored = evidence.scored
    if fitted.assessment is not None:
        scores = fitted.assessment.scores["network"]
        diagnostics = fitted.assessment.diagnostics
        rows = "held-out rows"
        where = "On rows that it had not seen"
    elif scored is not None:
        found = fitted.scorer.scores(scored.predictions, scored.cases.y, scored.cases.weights)
        scores = {name: float(score) for name, score in found.items()}
        diagnostics = diagnostics_of(scored)
        rows = "supplied rows"
        where = "On the rows that it learned from" if evidence.is_training else "On the supplied rows"
    else:
        return ""
    if finding := how_well_found(fitted.design.response, diagnostics, rows):
        return " ".join(finding)
    if "accuracy" in scores:
        return f"{where}, it picks the right class {percent(scores['accuracy'])} of the time."
    if "concordance" in scores:
        return f"{where}, it tells which of two has the event first {percent(scores['concordance'])} of the time."
    if "mae" not in scores:
        name = _headline(fitted)
        return f"{where}, its {name} is {figure(scores[name])}: the {fitted.scorer.meanings[name]}."
    text = f"{where}, it is off by {_misses(fitted, scores)} on average"
    if fitted.design.response.width == 1 and scores.get("r2", 0) > 0:
        text += f", and explains {percent(scores['r2'])} of the variation{_thanks_to_offsets(fitted)}"
    return f"{text}."


def _thanks_to_offsets(fitted: Fitted) -> str:
    given = _given(fitted)
    if not given:
        return ""
    if fitted.assessment is None:
        return f", with the help of {given}"
    return f". A guess from {given} alone explains {percent(max(_explained_by_offsets(fitted), 0))}"


def _explained_by_offsets(fitted: Fitted) -> float:
    if fitted.assessment is None or not fitted.design.offsets:
        return 0
    return fitted.assessment.scores["constant"].get("r2", 0)


def _misses(fitted: Fitted, scores: Mapping[str, float]) -> str:
    response = fitted.design.response
    if response.width > 1:
        return _joined([f"{figure(scores[f'mae_{name}'])} in {name}" for name in response.names])
    variable = response.variables[0]
    if variable.function == "log" and scores["mae"] < 10:
        return f"{figure(scores['mae'])} (a factor of {np.exp(scores['mae']):.2f} in {variable.name})"
    return figure(scores["mae"])


def _headline(fitted: Fitted) -> str:
    """The score that a reader can best compare."""
    assessment = fitted.assessment
    names = list(assessment.scores["network"]) if assessment else list(fitted.scorer.names)
    rare = rare_class(assessment.diagnostics) if assessment else None
    preferred = ["accuracy", "mae"]
    if rare is not None:
        preferred = ["average_precision", "auc"] if rare == 1 else ["auc"]
    return next(name for name in (*preferred, *names) if name in names)


def _comparison(fitted: Fitted) -> str:
    assessment = fitted.assessment
    if assessment is None:
        return ""
    name = _headline(fitted)
    scores = assessment.scores
    given = _given(fitted)
    guess = f"a guess from {given} alone" if given else "a guess that ignores every column"
    called = {"linear": "a linear model", "constant": guess}
    rivals = [model for model in called if model in scores]
    if name == "mae":
        claims = [f"{called[model]} is off by {_misses(fitted, scores[model])}" for model in rivals]
    elif name in ("accuracy", "concordance"):
        claims = [f"{called[model]} is right {percent(scores[model][name])} of the time" for model in rivals]
    else:
        claims = [f"its {name.replace('_', ' ')} is {figure(scores['network'][name])}"]
        claims += [f"that of {called[model]} is {figure(scores[model][name])}" for model in rivals]
    text = f"For comparison, {_joined(claims)}."
    if assessment.no_better_than:
        return f"{text} Within the noise, it does no better than {called[assessment.no_better_than[-1]]}."
    return f"{text} The model's lead, judged by {assessment.metric}, is larger than the noise."


def _what_drives(drivers: Drivers) -> str:
    sizes = drivers.sizes
    leading = sizes[sizes > max(MINOR * sizes.max(), 0)].index[:LEADING_COLUMNS].tolist()
    if not leading or len(sizes) < 2:
        return ""
    text = f"It relies most on {_joined(leading)}."
    if drivers.pair and drivers.pair.is_notable:
        text += f" The effect of {drivers.pair.first} also depends on {drivers.pair.second}."
    return text


def cautions(fitted: Fitted, evidence: Evidence, drivers: Drivers) -> Iterator[str]:
    training = fitted.training
    assessment = fitted.assessment
    if assessment is None:
        yield "It was not tested on held-out rows, so expect it to do worse on new rows than on those it learned from."
    elif "constant" in assessment.no_better_than:
        beyond = f" beyond {_given(fitted)}" if fitted.design.offsets else ""
        finding = f"It has learned nothing{beyond} that carries over to new rows."
        yield f"{finding} Do not rely on it, or on the effects below."
    elif assessment.no_better_than:
        yield "A linear model would serve as well, and is easier to explain."
    if assessment and len(drivers.sizes) > 1:
        best = np.nanmax([0, *(assessment.scores["network"].get(name, 0) for name in ("r2", "auc"))])
        is_nearly_perfect = 1 - best < (1 - NEARLY_PERFECT) * (1 - _explained_by_offsets(fitted))
        if is_nearly_perfect and drivers.sizes.iloc[1] < MINOR * drivers.sizes.iloc[0]:
            yield f"It is nearly perfect by {drivers.sizes.index[0]} alone. Check that this is known in time."
    if assessment and evidence.dates is not None and training.has_random_folds:
        yield (
            f"The held-out rows were drawn at random over {evidence.dates.name}, and lie among the training rows. A "
            f"forecast may be worse. To test one, fit with time={evidence.dates.name!r}."
        )
    if training.rows < FEW_ROWS:
        yield f"With only {count(training.rows, 'row')}, the scores and the effects are themselves uncertain."
    if any(variable.function == "log" for variable in fitted.design.response.variables) and meaning(fitted):
        yield f"It predicts {meaning(fitted)}."
    family = fitted.scorer.family
    if family.metric is None and not family.classifies:
        yield f"It was fitted to the {family.label} loss, so its predictions need not be right on average."
    if "class_weight" in training.given:
        yield "The classes were weighted, so its probabilities overstate those that were given more weight."
    if training.rows_without_response:
        yield f"{count(training.rows_without_response, 'row')} had no response, and taught it nothing."
    if fitted.design.left_out:
        yield f"Left out: {some(f'{name} {reason}' for name, reason in fitted.design.left_out)}."
    for label, note in training.notes.items():
        if label not in HARMLESS_NOTES:
            yield f"{label}: {note}."
    yield "It shows what goes together in rows like those it learned from, and not what causes what."


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
