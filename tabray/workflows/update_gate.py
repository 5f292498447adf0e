"""What of an update is kept.

Each id learns from its own new rows. What ids share (the dense weights, the calibration, CatBoost's
trees, the choice of model) changes only if the rows of known ids gain by more than noise.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from tabray.models.saved import Saved
from tabray.report.result import Before, Change
from tabray.scoring.gate import Gate
from tabray.table.split import Part
from tabray.workflows.judge import Candidates, Judged, fit_candidates
from tabray.workflows.scores import HeldOut, Scored

Choose = Callable[[int], tuple[Candidates, str]]  # a target's candidates, and the one to ship
# An update asks the gate several things, and chance must seldom pass any of them.
_STRICTNESS = 1.5


@dataclass(frozen=True)
class UpdateGate:
    """Every method is for the target with that index."""

    saved: Saved
    old: HeldOut  # the earlier run's scores on the new rows

    def fine_tuning_gain(self, index: int, counted: HeldOut, tuned: HeldOut) -> int:
        """1 if fine-tuning passes the gate, -1 if going without it does, else 0."""
        gate = self._gate(index, known=True)
        plain, fine = (own.scored(index).fit(["network"])[1] for own in (counted, tuned))
        return gate.passes(fine, plain) - gate.passes(plain, fine)

    def trees_pass(self, index: int, new: HeldOut) -> bool:
        """Those that CatBoost grew in this update."""
        after, before = (own.scored(index).scores["catboost"] for own in (new, self.old))
        return self._gate(index, known=True).passes(after, before)

    def choose(self, index: int, new: HeldOut, order: Collection[str]) -> tuple[Candidates, str]:
        """The earlier run's mixtures and its choice stand until others pass the gate."""
        valid, answer = new.scored(index), self.saved.answers[index]
        gate, candidates = self._gate(index, known=True), fit_candidates(valid)
        for name in candidates.keys() & answer.mixtures.keys():
            kept = valid.apply(answer.mixtures[name])
            if not gate.passes(candidates[name][1], kept):
                candidates[name] = answer.mixtures[name], kept
        first = answer.shipped if answer.shipped in candidates else "network"
        gate = valid.gate if first == "constant" else gate  # it has no ids to protect
        ordered = {name: candidates[name][1] for name in (first, *order) if name in candidates}
        return candidates, gate.choose(ordered)

    def old_choice(self, index: int) -> tuple[Candidates, str]:
        valid, answer = self.old.scored(index), self.saved.answers[index]
        return {n: (own, valid.apply(own)) for n, own in answer.mixtures.items()}, answer.shipped

    def is_worse(self, index: int, choose: Choose) -> bool:
        """Whether what is shipped, or the network, loses to the earlier run's beyond noise."""
        (old, was_shipped), (new, shipped) = self.old_choice(index), choose(index)
        return any(
            self._gate(index, known).passes(old[before][1], new[after][1])
            for before, after in ((was_shipped, shipped), ("network", "network"))
            for known in (False, True)
        )

    def compared(self, index: int, judged: Judged, new: HeldOut) -> Judged:
        """With what the earlier run scores on the same test rows."""
        earlier, answer = self.saved.answers[index], judged.answer
        old, test = self.old.scored(index, Part.TEST), new.scored(index, Part.TEST)
        scores = (
            old.apply(earlier.mixtures[earlier.shipped]),
            test.apply(answer.mixtures[answer.shipped]),
        )
        is_known = self._has_known_ids(old)
        changes = {
            name: Change(int(rows.sum()), *(test.loss(own, rows) for own in scores))
            for name, rows in (("known", is_known), ("new", ~is_known))
            if rows.any()
        }
        losses = {name: old.loss(old.apply(mixture)) for name, mixture in earlier.mixtures.items()}
        before, after = losses[earlier.shipped], judged.result.test[answer.shipped]
        if earlier.shipped != "constant":
            losses.pop("constant", None)  # an update leaves it as it is
        note = (
            f"On the new test rows, the shipped model's {test.label.metric} is {before:#.5g} "
            f"before the update, and {after:#.5g} after it."
        )
        for name, own in changes.items() if "new" in changes else ():
            note += (
                f" On the {own.n_rows:,} with {name} ids it goes from {own.before:#.5g} to "
                f"{own.after:#.5g}."
            )
        result = replace(
            judged.result, before=Before(losses, earlier.shipped, changes), notes=(note,)
        )
        return replace(judged, result=result)

    def _gate(self, index: int, known: bool) -> Gate:
        """On all validation rows, or only on those whose ids are `known`."""
        valid = self.old.scored(index)
        rows = self._has_known_ids(valid) if known else slice(None)
        return replace(valid.gate, rows=rows, strictness=_STRICTNESS)

    def _has_known_ids(self, old: Scored) -> np.ndarray:
        """Dates, and ids such as a session's, are always new, and so make no row a new one."""
        own = {field.name for field in self.saved.profile.fields.ids if not field.aspect}
        if (fleeting := self.saved.manifest.mostly_new) is None:
            # Rows that come later in time show what to expect. Others may be of new users alone.
            fleeting = old.mostly_new if self.saved.profile.time else ()
        lasting = own.difference(fleeting) & old.counts.keys()
        return np.all([np.ones(len(old.targets)), *(old.counts[name] for name in lasting)], axis=0)
