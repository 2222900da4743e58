"""Where a class is rare, accuracy says little. This says how well that class is found instead."""

import numpy as np

from jaxnn._plumbing.wording import as_source
from jaxnn.results.diagnostics import Diagnostics
from jaxnn.tables.response import Response

RARE = 0.4  # of an equal share: under 20% of the rows for two classes
SHORTLIST = 0.1  # of the rows
FINDING_FIRST = ("average_precision", "recall", "precision", "auc")
MISLEADING = ("error", "accuracy")


def rare_class(diagnostics: Diagnostics) -> int | None:
    """The position of the rarest class that occurs, if it is rare."""
    if not diagnostics.confusion.size:
        return None
    totals = diagnostics.confusion.sum(1)
    shares = np.where(totals > 0, totals / totals.sum(), 1)
    return int(shares.argmin()) if shares.min() < RARE / len(shares) else None


def score_order(names: list[str], diagnostics: Diagnostics) -> list[str]:
    """With a rare class, the scores that show whether it is found come first, and accuracy last."""
    rare = rare_class(diagnostics)
    if rare is None:
        return names
    leading = FINDING_FIRST if rare == 1 else ("auc",)
    first = [name for name in leading if name in names]
    others = [name for name in names if name not in first]
    return first + sorted(others, key=lambda name: name in MISLEADING)


def how_well_found(response: Response, diagnostics: Diagnostics, rows: str = "held-out rows") -> list[str]:
    """Sentences about the rare class, or none."""
    rare = rare_class(diagnostics)
    if rare is None:
        return []
    label = response.classes[rare]
    totals = diagnostics.confusion.sum(1)
    share = totals[rare] / totals.sum()
    caught = diagnostics.confusion[rare, rare] / totals[rare]
    sentences = [
        f"The class “{label}” is rare, at {percent(share)} of the rows.",
        f"The {SHORTLIST:.0%} of {rows} with its highest probability hold "
        f"{percent(_found_on_shortlist(diagnostics, rare, share))} of its cases.",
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
    """Whole, but with two digits of what is small or nearly all."""
    if 0 < share < 0.0995:
        return f"{100 * share:.2g}%"
    if 0.99 < share < 1:
        return f"{100 - float(f'{100 - 100 * share:.2g}'):g}%"
    return f"{share:.0%}"


def _found_on_shortlist(diagnostics: Diagnostics, rare: int, share: float) -> float:
    """The recall among the rows of highest probability, read from the ROC curve."""
    if len(diagnostics.roc) > 1:
        false, true = diagnostics.roc[rare]
    elif rare == 1:
        false, true = diagnostics.roc[0]
    else:  # the curve is the second class's, and the first's is its mirror image
        true, false = 1 - diagnostics.roc[0, :, ::-1]
    return float(np.interp(SHORTLIST, share * true + (1 - share) * false, true))
