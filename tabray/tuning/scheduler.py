"""The trial scheduler, which shares the time between the families and stops poor trials."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabray.logs import logger
from tabray.models import FAMILIES
from tabray.models.family import TrialResult, TrialSpec
from tabray.storage import Location, find, remove_tree
from tabray.training.job import Limit
from tabray.tuning.family_search import FamilySearch, TimeBudget
from tabray.tuning.records import DEFAULTS, N_FINALISTS, WIDEST, State, TrialRecord
from tabray.tuning.study import Study

_LONGEST_BASELINE = 0.5  # of its time, for one trial
_MOST_OVERHEAD = 2.0  # seconds of one trial; any more was a wait for an actor or a machine
_SECONDS_BETWEEN_LOGS = 30
_RELIABLE_PERCENT = 15  # from which a network's pace tells when it will end


@dataclass(frozen=True)
class Schedule:
    """How many trials run at once, and until when."""

    n_at_once: int
    deadline: float  # as `time.time`
    # The seconds to keep for afterwards, given the leading network's.
    reserve: Callable[[float], float] = lambda seconds: 0.0


@dataclass
class _Running:
    search: FamilySearch
    study: Study
    number: int
    spec: TrialSpec
    started: float
    is_pruned: bool = False
    first_report: tuple[int, float] | None = None  # its step and time

    @property
    def record(self) -> TrialRecord:
        return self.study.records[self.number]

    def stop(self) -> None:
        if self.spec.limit.marker:
            self.spec.limit.marker.write_bytes(b"")


class TrialScheduler:
    """Hands out trials. `searches` starts with the network's, and each other gets as much time."""

    def __init__(
        self,
        searches: Sequence[FamilySearch],
        schedule: Schedule,
        seed: int,
        folders: tuple[Location, Location],
    ) -> None:
        """`folders` are for the trials' models, which outlast the command, and for scratch."""
        self.is_interrupted = False
        self.searches, self.schedule, self._seed = searches, schedule, seed
        self._logged = time.time()
        self._models, self._scratch = folders
        self._running: dict[str, _Running] = {}
        self._overheads = dict.fromkeys(searches, 0.0)  # seconds that trials held their CPUs, idle
        self._scratch.mkdir(parents=True, exist_ok=True)
        for search in searches:
            self._discard_losers(search)

    @property
    def is_idle(self) -> bool:
        return not self._running

    @property
    def interruption(self) -> Location:
        """The file that an interrupt writes, for the `Limit` of work that follows the trials."""
        return self._scratch / "interrupted"

    def folder(self, trial: TrialRecord) -> Location:
        return self._models / f"{trial.family}-{trial.number:04}"

    def next(self) -> TrialSpec | None:
        """The trial to begin now, if any. The family that has had least time goes first."""
        if self.is_interrupted or len(self._running) >= self.schedule.n_at_once:
            return None
        in_turn = sorted(self.searches, key=lambda s: (not s.needs_defaults, self._committed(s)))
        for search in in_turn:
            budget = self._budget(search)
            is_first = search.needs_defaults or search is self.searches[0]
            if not is_first and math.isinf(budget.wall) and not self.searches[0].typical_seconds:
                continue  # a baseline's time follows from the network's pace, not yet known
            if begun := search.next(budget):
                study, record = begun
                spec = self._trial_spec(search, record, study is search.repeats, budget)
                self._running[spec.name] = _Running(search, study, record.number, spec, time.time())
                return spec
        return None

    def report(self, name: str, step: int, loss: float) -> None:
        running = self._running[name]
        search, is_behind = running.search, running.study.report(running.number, step, loss)
        record, is_network = running.record, search.networks is not None
        running.first_report = running.first_report or (step, time.time())
        self._log(search, record)
        if is_network and step == 100:
            return
        budget = self._budget(search)
        is_too_slow = is_network and self._seconds_to_go(running, step) > budget.wall
        has_rival = record.role != DEFAULTS and search.ranking.leader is not None
        if has_rival and (is_too_slow or (is_behind and search.should_stop(record))):
            running.is_pruned = True
        is_spent = budget.wall < 0 or (not is_network and has_rival and budget.left < 0)
        if running.is_pruned or is_spent:
            running.stop()

    def end(
        self, name: str, result: TrialResult | None, seconds: float, cpu_seconds: float
    ) -> None:
        """Records the end of a trial, which failed if it has no result."""
        running = self._running.pop(name)
        state: State = "failed"
        if result and math.isfinite(result.loss):
            state = "finished" if result.is_whole else "pruned" if running.is_pruned else "cut"
        held = time.time() - running.started
        spent = {"seconds": seconds or held, "cpu_seconds": cpu_seconds}
        self._overheads[running.search] += min(max(0.0, held - spent["seconds"]), _MOST_OVERHEAD)
        loss, measured = (result.loss, result.measured) if result else (None, {})
        record = running.study.end(running.number, state, loss, **spent, **measured)
        self._log(running.search, record)
        if running.study is running.search.repeats:
            remove_tree(running.spec.folder)
        self._discard_losers(running.search)

    def interrupt(self) -> None:
        """Begins no more trials, and ends those running at their next step."""
        self.is_interrupted = True
        self.interruption.write_bytes(b"")
        for running in list(self._running.values()):
            running.stop()

    def _trial_spec(
        self, search: FamilySearch, trial: TrialRecord, is_repeat: bool, budget: TimeBudget
    ) -> TrialSpec:
        name = f"{search.name}-{'repeat-' * is_repeat}{trial.number:04}"
        seconds, networks = budget.wall, search.networks
        # The verdict needs the defaults to finish, so they may take all the time there is.
        if trial.role == DEFAULTS and self.schedule.n_at_once == 1 and networks:
            seconds = min(seconds, budget.total)  # or a baseline's turn might never come
        elif trial.role != DEFAULTS and not networks:
            seconds = min(seconds, _LONGEST_BASELINE * budget.total)
        return TrialSpec(
            name,
            search.name,
            search.space.settings(trial.parameters, trial.sizes),
            (self._seed + trial.measured.get("seed_offset", 0)) % 2**31,
            self._scratch / name if is_repeat else self.folder(trial),
            Limit(time.time() + seconds, self._scratch / f"{name}.stop"),
            wants_importances=trial.role == DEFAULTS,
            sized_columns=networks.sized_columns() if networks and trial.role == WIDEST else (),
        )

    def _budget(self, search: FamilySearch) -> TimeBudget:
        network, schedule = self.searches[0], self.schedule
        leader = network.ranking.leader
        wall = schedule.deadline - time.time() - schedule.reserve(leader.seconds if leader else 0)
        spent = {each: self._spent(each) for each in self.searches}
        total = (sum(spent.values()) + schedule.n_at_once * max(0.0, wall)) / len(self.searches)
        if search is network:
            # What a baseline leaves unused is not the network's to take.
            return TimeBudget(total, total - spent[search], wall)
        to_come = network.seconds_to_come()
        is_over = not to_come and not network.may_repeat and not self._running_of(network)
        if leader or math.isinf(wall):  # before that, the network's pace is unknown
            total = min(total, self._committed(network) + to_come)
        return TimeBudget(total, total - spent[search], wall, math.isinf(wall) and not is_over)

    def _running_of(self, search: FamilySearch) -> list[float]:
        """The seconds that each of the family's running trials has had."""
        return [time.time() - r.started for r in self._running.values() if r.search is search]

    def _spent(self, search: FamilySearch) -> float:
        working = sum(record.seconds for record in search.records) + sum(self._running_of(search))
        return working + self._overheads[search]

    def _committed(self, search: FamilySearch) -> float:
        typical = search.typical_seconds
        return self._spent(search) + sum(max(typical - s, s / 2) for s in self._running_of(search))

    def _seconds_to_go(self, running: _Running, percent: int) -> float:
        first, since = running.first_report or (percent, 0.0)
        if percent - first < _RELIABLE_PERCENT:
            return 0.0
        return (time.time() - since) * (100 - percent) / (percent - first)

    def _log(self, search: FamilySearch, trial: TrialRecord) -> None:
        """Logs a line when a trial ends, and now and then one about a trial that is running."""
        if trial.state == "running" and time.time() - self._logged < _SECONDS_BETWEEN_LOGS:
            return
        self._logged, number = time.time(), f"trial {trial.number}, " * ("of" not in trial.measured)
        title = f"{FAMILIES[trial.family].title} {number}{trial.role}"
        if trial.state == "failed":
            logger.info(f"  {title}: failed; it diverged, or ray.log has the reason")
            return
        remarks = {"running": " so far", "pruned": " when stopped", "cut": " when cut short"}
        mark = remarks.get(trial.state, "") + " (best)" * (trial is search.ranking.leader)
        logger.info(f"  {title}: validation loss {trial.loss:.5g}{mark}")

    def _discard_losers(self, search: FamilySearch) -> None:
        """Keeps the models that may still win, and CatBoost's defaults, which are reported."""
        records = search.trials.records
        kept = [*search.ranking.ranked[:N_FINALISTS], *(r for r in records if r.state == "running")]
        kept += [r for r in records if r.role == DEFAULTS and search.name == "catboost"]
        for folder in find(self._models, f"{search.name}-*") - set(map(self.folder, kept)):
            remove_tree(folder)
