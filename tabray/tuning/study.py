"""Trials in an Optuna study. All that a resumed search knows comes from here."""

from dataclasses import replace
from typing import Any

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from tabray.errors import InputError
from tabray.formats.schemas import TRIAL_ATTRIBUTES
from tabray.tuning.records import TrialRecord
from tabray.tuning.suggestions import Parameters

FORMAT = 1


class Study:
    """The Optuna study of one family's trials. Only one that can win is `COMPLETE` in it."""

    def __init__(self, storage: BaseStorage, family: str, **options: Any) -> None:
        """Opens the study, or creates it. `options` are its sampler and pruner."""
        self._family = family
        self._study = optuna.create_study(
            storage=storage, study_name=family, load_if_exists=True, **options
        )
        self._open: dict[int, optuna.Trial] = {}
        self.records = [self._record(trial) for trial in self._study.get_trials(deepcopy=False)]

    def resume(self, **identities: tuple[str, str]) -> None:
        """Closes the trials left open. Each identity is a digest and the error if it differs."""
        saved = self._study.user_attrs
        if saved.get("format", FORMAT) != FORMAT:
            raise InputError(f"Its trials have format {saved['format']}. Upgrade tabray.")
        for key, (value, complaint) in {"format": (FORMAT, ""), **identities}.items():
            if key not in saved:
                self._study.set_user_attr(key, value)
            elif saved[key] != value:
                raise InputError(complaint)
        for _ in self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self._study.ask()
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            self._study.tell(trial.number, state=TrialState.FAIL)
        self.records = [self._record(trial) for trial in self._study.get_trials(deepcopy=False)]

    def ask(self, fixed: Parameters) -> optuna.Trial:
        """Makes a trial, whose parameters the caller suggests before it calls `begin`."""
        if fixed:
            self._study.enqueue_trial(fixed)
        return self._study.ask()

    def begin(self, trial: optuna.Trial, parameters: Parameters, **attributes: Any) -> TrialRecord:
        self._open[trial.number] = trial
        self.records.append(TrialRecord(self._family, trial.number, "", "running", parameters))
        return self.note(trial.number, **attributes)

    def report(self, number: int, step: int, loss: float) -> bool:
        """Records a step's loss, and tells whether the pruner would stop the trial here."""
        curve, trial = self.records[number].curve, self._open[number]
        if step not in curve:
            curve[step] = loss
            trial.report(loss, step)
        return trial.should_prune()

    def end(self, number: int, value: float | None = None, **attributes: Any) -> TrialRecord:
        """Closes a trial whose state is noted, or among these. Optuna ranks it by `value`."""
        record = self.note(number, **attributes)
        if record.can_win and record.state == "finished":
            self._study.tell(number, value)
        else:
            state = TrialState.FAIL if record.state == "failed" else TrialState.PRUNED
            self._study.tell(number, state=state)
        del self._open[number]
        return self.records[number]

    def note(self, number: int, **attributes: Any) -> TrialRecord:
        for key, value in attributes.items():
            self._open[number].set_user_attr(key, value)
        self.records[number] = _with(self.records[number], attributes)
        return self.records[number]

    def _record(self, trial: FrozenTrial) -> TrialRecord:
        curve = dict(sorted(trial.intermediate_values.items()))
        record = TrialRecord(self._family, trial.number, "", "lost", trial.params, curve)
        if trial.state == TrialState.COMPLETE:  # format 1 has the loss only here
            record = replace(record, value=trial.value)
        record = _with(record, trial.user_attrs)
        is_told = trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
        return replace(record, state="lost") if record.has_model and not is_told else record


def _with(record: TrialRecord, attributes: dict[str, Any]) -> TrialRecord:
    known = {key: value for key, value in attributes.items() if key in TRIAL_ATTRIBUTES}
    measured = record.measured | {k: v for k, v in attributes.items() if k not in TRIAL_ATTRIBUTES}
    return replace(record, **known, measured=measured, value=measured.get("loss", record.value))
