"""How a model was trained, in words."""

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import count, some
from jaxnn.core.ending import Status
from jaxnn.results.fitted import Fitted

PLAIN_RECIPES = {
    "small": "a small tanh network",
    "log-linear": "a log-linear model",
    "linear": "a linear model",
    "lasso": "the lasso",
}


def training_facts(fitted: Fitted) -> dict[str, str]:
    """The networks, the search and how the starts ended, under short labels."""
    return _plain_facts(fitted) if fitted.is_plain else _automatic_facts(fitted)


def given(fitted: Fitted, *names: str) -> list[str]:
    """Those of the settings that the caller gave, as they were typed."""
    return [f"{name}={fitted.training.given[name]}" for name in names if name in fitted.training.given]


def _plain_facts(fitted: Fitted) -> dict[str, str]:
    training = fitted.training
    net = fitted.ensemble[0].network
    chosen = {name: source.replace("'", "") for name, source in training.chosen.items()}
    kind = "linear" if net.is_linear else f"{chosen['activation']} units"
    if net.shortcuts:
        kind += " with shortcuts"
    shape = f"{'-'.join(map(str, net.sizes))}, {kind}, {count(net.weight_count, 'weight')}"
    method = [f"{net.family.label} loss", f"{net.penalty} penalty", f"solver {chosen['solver']}"]
    method += [f"{name} {chosen[name]}" for name in ("learning_rate", "batch_size", "validation") if name in chosen]
    combined = "averaged" if chosen["combine"] == "average" else "the best kept"
    return {
        "Network": f"{shape}; hidden={chosen['hidden']}, decay={chosen['decay']}",
        "Training": ", ".join(method),
        "Search": _search(fitted),
        "Restarts": f"{len(training.ending.status):,}, {combined}: {_endings(fitted)}",
    }


def _automatic_facts(fitted: Fitted) -> dict[str, str]:
    training = fitted.training
    tried = pd.DataFrame(training.candidates).groupby("recipe", sort=False)["share"]
    counts = tried.size()
    deep = counts.drop(list(PLAIN_RECIPES), errors="ignore")
    kinds = [f"{text} at {count(counts[name], 'decay')}" for name, text in PLAIN_RECIPES.items() if name in counts]
    if len(deep):
        recipes = f"{count(len(deep), 'recipe')} ({some(deep.index)})"
        kinds.insert(0, f"deep networks by {recipes}, at {count(deep.sum(), 'stopping point')} in all")
    shares = tried.sum().sort_values(ascending=False, kind="stable")
    blend = ", ".join(f"{name} {share:.0%}" for name, share in shares[shares > 0].items())
    kept = len(training.ending.status)
    source = "refitted on all rows" if fitted.fold_networks else "from all folds"
    converged = int((training.ending.status == Status.CONVERGED).sum())
    endings = {"converged": converged, "took a planned number of steps": kept - converged}
    return {
        "Model": ", ".join(["automatic", *given(fitted, "loss", "effort", "restarts", "metric")]),
        "Tried": f"{'; '.join(kinds)}; {training.fits:,} fits in all",
        "Kept": f"a blend of {kept:,} networks {source}: {blend}",
        "Restarts": "of the networks kept, " + " and ".join(f"{n:,} {ending}" for ending, n in endings.items() if n),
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


def _endings(fitted: Fitted) -> str:
    ending = fitted.training.ending
    statuses, counts = np.unique(ending.status, return_counts=True)
    endings = ", ".join(f"{n:,} {Status(status).text}" for status, n in zip(statuses, counts, strict=True))
    alive = ending.take(ending.status != Status.DIVERGED)
    return f"{endings}; {_span(alive.steps, ',d')} steps; objective {_span(alive.objective, '.4g')}"


def _span(values: np.ndarray, form: str) -> str:
    return " to ".join(dict.fromkeys(f"{value:{form}}" for value in (values.min(), values.max())))
