"""A fitted model as an immutable value: its design, its networks and what is known about them. It can predict."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from jaxnn._plumbing.arguments import is_number
from jaxnn.core.network import unflatten
from jaxnn.encoders.design import Design, Predictors
from jaxnn.errors import SettingError
from jaxnn.results.assessment import Assessment
from jaxnn.results.ensemble import Members, Predictor
from jaxnn.results.scorer import Scorer
from jaxnn.results.training import Training
from jaxnn.results.wiring import Wiring


@dataclass(frozen=True, eq=False)
class Fitted:
    """Everything that a model file holds."""

    design: Design
    scorer: Scorer
    ensemble: tuple[Members, ...]
    is_plain: bool
    training: Training
    assessment: Assessment | None  # None without folds
    fold_networks: tuple[Members, ...] = ()  # the folds' own, if the ensemble was refitted on all rows

    @cached_property
    def shares(self) -> np.ndarray:
        return np.concatenate([members.shares for members in self.ensemble])

    def predict(self, predictors: Predictors) -> np.ndarray:
        """The members' predictions, weighted by their shares: (rows, width)."""
        return self.predict_distribution(predictors)[:, : self.design.response.width]

    def predict_distribution(self, predictors: Predictors) -> np.ndarray:
        """The same, followed by what else the family predicts, which its scores need: (rows, predicted)."""
        shares = self.shares[self.shares > 0, None, None]
        return np.concatenate([(shares * run).sum(0).T for run in self._sharing.in_runs(predictors)])

    def predict_members(self, predictors: Predictors) -> np.ndarray:
        """(members, rows, width): probabilities, or values in the response's units."""
        width = self.design.response.width
        return np.concatenate([run[:, :width].swapaxes(1, 2) for run in self._everyone.in_runs(predictors)], axis=1)

    def alone(self, member: int) -> "Fitted":
        """The model in which only one network predicts, by its position in `shares`."""
        ends = np.cumsum([len(members.points) for members in self.ensemble])
        group = int(np.searchsorted(ends, member, "right"))
        members = self.ensemble[group]
        is_chosen = np.arange(ends[group] - len(members.points), ends[group]) == member
        return replace(self, ensemble=(replace(members, shares=is_chosen.astype(float)),))

    def predict_by_fold(self, predictors: Predictors) -> np.ndarray:
        """What each fold's networks say on their own: (folds, rows, width). There may be no folds."""
        if self._by_fold is None:
            return np.zeros((0, len(predictors), self.design.response.width))
        predictor, shares = self._by_fold
        width = self.design.response.width
        runs = (np.tensordot(shares, run[:, :width], 1).swapaxes(1, 2) for run in predictor.in_runs(predictors))
        return np.concatenate(list(runs), axis=1)

    @cached_property
    def _by_fold(self) -> tuple[Predictor, np.ndarray] | None:
        """The folds' members, and their shares in each fold: (folds, members)."""
        groups = [members for members in self.fold_networks or self.ensemble if members.fold is not None]
        if not groups:
            return None
        shares = np.concatenate([members.shares for members in groups])
        folds = np.concatenate([np.full(len(members.shares), members.fold) for members in groups])
        in_fold = (shares * (np.unique(folds)[:, None] == folds))[:, shares > 0]
        return Predictor(groups, shares > 0), in_fold / in_fold.sum(1, keepdims=True)

    @cached_property
    def _sharing(self) -> Predictor:
        return Predictor(self.ensemble, self.shares > 0)

    @cached_property
    def _everyone(self) -> Predictor:
        return self._sharing if self.shares.all() else Predictor(self.ensemble, np.ones(len(self.shares), bool))

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached, which would triple the size."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def assessed(self, what: str) -> Assessment:
        if self.assessment is None:
            raise SettingError(f"{what} needs folds, but this model was fitted with folds=None. Fit it with folds=5.")
        return self.assessment

    def member(self, member: object) -> int:
        """Checks the position of one of a plain model's networks. The default has the lowest objective."""
        if not self.is_plain:
            raise SettingError(
                "The automatic model is an ensemble of unlike networks, so it has no one set of weights to show. "
                "Give hidden= to fit a plain network."
            )
        objectives = self.ensemble[0].objectives
        if member is None:
            return int(objectives.argmin())
        if not is_number(member) or member not in range(len(objectives)):
            raise SettingError(f"member={member!r} cannot be: this model has members 0 to {len(objectives) - 1}.")
        return int(member)

    def wiring(self, member: int | None = None) -> Wiring:
        """One plain network, with its weights on the encoded inputs."""
        position = self.member(member)
        members = self.ensemble[0]
        caption = f"Member {position} of {len(members.points)}"
        if member is None:
            caption += ", the lowest objective"
        names = tuple(map(str, self.design.response.output_labels))
        net = members.network
        if net.sizes[-1] < len(names):  # one output stands for all classes
            names = self.design.response.names
        if net.family.first_output:
            names = (net.family.first_output,)
        names += tuple(f"output {unit + 1}" for unit in range(len(names), net.sizes[-1]))
        params = unflatten(net, members.points[position])[: len(net.body)]
        return Wiring(members.network, params, members.encoding.layout.input_names, names, caption)
