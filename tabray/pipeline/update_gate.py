"""Decides which parts of an update are kept.

Each id learns from its own new rows. What ids share (the dense weights, the calibration, the trees,
the choice of model) changes only if the rows of known ids gain by more than noise.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from tabray.models.saved import SavedModel
from tabray.pipeline.score import HeldOutScores, TargetScores
from tabray.pipeline.select import Selection, fit_candidates
from tabray.pipeline.verdict import TargetVerdict
from tabray.report.result import Before, Change
from tabray.scoring.gate import Gate
from tabray.table.split import Part

# An update asks the gate several things, and chance must seldom pass any of them.
_STRICTNESS = 1.5


@dataclass(frozen=True)
class UpdateGate:
    """Compares an update with the earlier run, for the target with a given index."""

    saved: SavedModel
    old: HeldOutScores  # the earlier run's scores on the new rows

    def fine_tuning_gain(self, index: int, ids_only: HeldOutScores, tuned: HeldOutScores) -> int:
        """1 if fine-tuning passes the gate, -1 if going without it does, else 0."""
        gate = self._gate(index, known=True)
        plain, fine = (scores.scored(index).fit(["network"])[1] for scores in (ids_only, tuned))
        return gate.passes(fine, plain) - gate.passes(plain, fine)

    def trees_pass(self, index: int, family: str, new: HeldOutScores) -> bool:
        """Whether the trees that a baseline grew in this update are a gain."""
        after, before = (scores.scored(index).scores[family] for scores in (new, self.old))
        return self._gate(index, known=True).passes(after, before)

    def select(self, index: int, new: HeldOutScores, ranked: Collection[str]) -> Selection | None:
        """Keeps the earlier blends and choice unless others pass. None if the update is worse."""
        valid, spec = new.scored(index), self.saved.target_specs[index]
        gate, candidates = self._gate(index, known=True), fit_candidates(valid)
        for name in candidates.keys() & spec.blends.keys():
            kept = valid.apply(spec.blends[name])
            if not gate.passes(candidates[name][1], kept):
                candidates[name] = spec.blends[name], kept
        first = spec.shipped if spec.shipped in candidates else "network"
        ordered = {name: candidates[name][1] for name in (first, *ranked) if name in candidates}
        # The constant has no ids to protect.
        shipped = (valid.gate if first == "constant" else gate).choose(ordered)
        old = self.old.scored(index)
        is_worse = any(
            rows.passes(old.apply(spec.blends[before]), candidates[after][1])
            for before, after in ((spec.shipped, shipped), ("network", "network"))
            for rows in (self._gate(index, known=False), gate)
        )
        return None if is_worse else Selection.of(valid, spec.target, candidates, shipped)

    def earlier_selection(self, index: int) -> Selection:
        valid, spec = self.old.scored(index), self.saved.target_specs[index]
        losses = {name: valid.loss(valid.apply(blend)) for name, blend in spec.blends.items()}
        return Selection(spec, losses, valid.mostly_new)

    def compared(self, index: int, verdict: TargetVerdict, new: HeldOutScores) -> TargetVerdict:
        """The verdict, with what the earlier run scores on the same test rows."""
        earlier, spec = self.saved.target_specs[index], verdict.spec
        old, test = self.old.scored(index, Part.TEST), new.scored(index, Part.TEST)
        scores = (old.apply(earlier.blends[earlier.shipped]), test.apply(spec.blends[spec.shipped]))
        is_known = self._has_known_ids(old)
        changes = {
            name: Change(int(rows.sum()), *(test.loss(raw, rows) for raw in scores))
            for name, rows in (("known", is_known), ("new", ~is_known))
            if rows.any()
        }
        losses = {name: old.loss(old.apply(blend)) for name, blend in earlier.blends.items()}
        before, after = losses[earlier.shipped], verdict.result.test[spec.shipped]
        if earlier.shipped != "constant":
            losses.pop("constant", None)  # an update leaves it as it is
        note = (
            f"On the new test rows, the shipped model's {test.label.loss_name} is {before:#.5g} "
            f"before the update, and {after:#.5g} after it."
        )
        for name, change in changes.items() if "new" in changes else ():
            note += (
                f" On the {change.n_rows:,} with {name} ids it goes from {change.before:#.5g} to "
                f"{change.after:#.5g}."
            )
        result = replace(
            verdict.result, before=Before(losses, earlier.shipped, changes), notes=(note,)
        )
        return replace(verdict, result=result)

    def _gate(self, index: int, known: bool) -> Gate:
        """The gate over all validation rows, or only over those whose ids are `known`."""
        valid = self.old.scored(index)
        rows = self._has_known_ids(valid) if known else slice(None)
        return replace(valid.gate, rows=rows, strictness=_STRICTNESS)

    def _has_known_ids(self, old: TargetScores) -> np.ndarray:
        """Dates, and ids such as a session's, are always new, and so make no row a new one."""
        ids = {field.name for field in self.saved.profile.fields.ids if not field.aspect}
        if (fleeting := self.saved.manifest.mostly_new) is None:
            # Rows that come later in time show what to expect. Others may be of new users alone.
            fleeting = old.mostly_new if self.saved.profile.time else ()
        lasting = ids.difference(fleeting) & old.counts.keys()
        return np.all([np.ones(len(old.targets)), *(old.counts[name] for name in lasting)], axis=0)
