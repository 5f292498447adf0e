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
from tabray.tuning.ensemble import TrialEnsemble
from tabray.tuning.family_search import FamilySearch, TimeBudget
from tabray.tuning.progress import trial_line
from tabray.tuning.records import DEFAULTS, WIDEST, State, TrialRecord

_LONGEST_BASELINE = 0.5  # of its time, for one trial
_MOST_OVERHEAD = 2.0  # seconds of one trial; any more was a wait for an actor or a machine
_SECONDS_BETWEEN_LOGS = 30
_RELIABLE_PERCENT = 15  # from which a network's pace tells when it will end


@dataclass(frozen=True)
class Schedule:
    """How many trials run at once, and until when."""

    n_at_once: int
    deadline: float  # as `time.time`
    # The seconds to keep for afterwards, given the ensemble so far, the best network first.
    reserve: Callable[[Sequence[TrialRecord]], float] = lambda chosen: 0.0


@dataclass
class _Running:
    search: FamilySearch
    number: int
    spec: TrialSpec
    started: float
    is_pruned: bool = False
    is_stopped: bool = False
    first_report: tuple[int, float] | None = None  # its step and time

    @property
    def record(self) -> TrialRecord:
        return self.search.records[self.number]

    def stop(self) -> None:
        if self.spec.limit.marker and not self.is_stopped:
            self.spec.limit.marker.write_bytes(b"")
        self.is_stopped = True


class TrialScheduler:
    """Hands out trials. `searches` starts with the network's, and each other gets as much time."""

    def __init__(
        self,
        searches: Sequence[FamilySearch],
        ensemble: TrialEnsemble,
        schedule: Schedule,
        seed: int,
        folders: tuple[Location, Location],
        error_name: str = "loss",
    ) -> None:
        """`folders` are for the trials' models, which outlast the command, and for scratch."""
        self.is_interrupted = False
        self.searches, self.ensemble, self.schedule, self._seed = searches, ensemble, schedule, seed
        self._logged, self.error_name = time.time(), error_name
        self._models, self._scratch = folders
        self._running: dict[str, _Running] = {}
        self._overheads = dict.fromkeys(searches, 0.0)  # seconds that trials held their CPUs, idle
        self._scratch.mkdir(parents=True, exist_ok=True)
        ensemble.update([search.ranking for search in searches])
        self._discard_losers()

    @property
    def is_idle(self) -> bool:
        return not self._running

    @property
    def interruption(self) -> Location:
        """The file that an interrupt writes, for the `Limit` of work that follows the trials."""
        return self._scratch / "interrupted"

    def folder(self, trial: TrialRecord) -> Location:
        return self._models / trial.name

    def next(self) -> TrialSpec | None:
        """The trial to begin now, if any. The family that has had least time goes first."""
        self._stop_if_late()
        if self.is_interrupted or len(self._running) >= self.schedule.n_at_once:
            return None
        in_turn = sorted(self.searches, key=lambda s: (not s.needs_defaults, self._committed(s)))
        for search in in_turn:
            budget = self._budget(search)
            is_first = search.needs_defaults or search is self.searches[0]
            if not is_first and math.isinf(budget.wall) and not self.searches[0].typical_seconds:
                continue  # a baseline's time follows from the network's pace, not yet known
            if record := search.next(budget):
                spec = self._trial_spec(search, record, budget)
                self._running[spec.name] = _Running(search, record.number, spec, time.time())
                return spec
        return None

    def report(self, name: str, step: int, loss: float) -> None:
        running = self._running[name]
        search, is_behind = running.search, running.search.study.report(running.number, step, loss)
        record, is_network = running.record, search.is_network
        running.first_report = running.first_report or (step, time.time())
        self._log(search, record)
        self._stop_if_late()
        if is_network and step == 100:
            return
        budget = self._budget(search)
        is_too_slow = is_network and self._seconds_to_go(running, step) > budget.wall
        has_rival = record.role != DEFAULTS and search.ranking.leader is not None
        if has_rival and (is_too_slow or (is_behind and search.should_stop(record))):
            running.is_pruned = True
        is_spent = not is_network and has_rival and budget.left < 0
        if running.is_pruned or is_spent:
            running.stop()

    def end(
        self, name: str, result: TrialResult | None, seconds: float, cpu_seconds: float
    ) -> None:
        """Records the end of a trial, which failed if it has no result."""
        running = self._running.pop(name)
        search, number, held = running.search, running.number, time.time() - running.started
        state: State = "failed"
        noted: dict[str, object] = {"seconds": seconds or held, "cpu_seconds": cpu_seconds}
        if result and math.isfinite(result.loss):
            state = "finished" if result.is_whole else "pruned" if running.is_pruned else "cut"
            noted |= {**result.measured, "loss": result.loss}
        self._overheads[search] += min(max(0.0, held - (seconds or held)), _MOST_OVERHEAD)
        earlier = search.ranking.leader
        record, gain = search.study.note(number, state=state, **noted), 0.0
        if record.can_win:
            ranking = search.ranking
            gain = self.ensemble.update([each.ranking for each in self.searches])
            gain = max(gain, ranking.score(earlier) - ranking.score(record)) if earlier else gain
        search.study.end(number, search.ranking.priced(record.loss, record.n_bytes), gain=gain)
        self._log(search, running.record)
        self._discard_losers()

    def interrupt(self) -> None:
        """Begins no more trials, and ends those running at their next step."""
        self.is_interrupted = True
        self.interruption.write_bytes(b"")
        for running in list(self._running.values()):
            running.stop()

    def _stop_if_late(self) -> None:
        """A trial's deadline dates from its start, and the ensemble to score has grown since."""
        if self._wall() < 0:
            for running in self._running.values():
                running.stop()

    def _wall(self) -> float:
        return self.schedule.deadline - time.time() - self.schedule.reserve(self.ensemble.chosen)

    def _trial_spec(
        self, search: FamilySearch, trial: TrialRecord, budget: TimeBudget
    ) -> TrialSpec:
        seconds, networks = budget.wall, search.networks
        # The verdict needs the defaults to finish, so they may take all the time there is.
        if trial.role == DEFAULTS and self.schedule.n_at_once == 1 and networks:
            seconds = min(seconds, budget.total)  # or a baseline's turn might never come
        elif trial.role != DEFAULTS and not search.is_network:
            seconds = min(seconds, _LONGEST_BASELINE * budget.total)
        settings, screens = search.space.settings(trial), trial.role == WIDEST
        spelled = FAMILIES[search.name].as_overrides(settings).items()
        seed = {".".join(path): value for path, value in spelled if path[1:] == ("seed_offset",)}
        return TrialSpec(
            trial.name,
            search.name,
            settings,
            self._seed,
            self.folder(trial),
            Limit(time.time() + seconds, self._scratch / f"{trial.name}.stop"),
            parameters=trial.parameters | seed,
            keeps_scores=self.ensemble.has_truth,
            wants_importances=trial.role == DEFAULTS and networks is not None,
            sized_columns=networks.sized_columns() if networks and screens else (),
            alternatives=networks.alternatives(trial.parameters) if networks and screens else (),
        )

    def _budget(self, search: FamilySearch) -> TimeBudget:
        network, schedule, wall = self.searches[0], self.schedule, self._wall()
        # What a baseline leaves unused is not the network's to take, unless it had no use for it.
        sharing = [s for s in self.searches if s is search or not s.has_converged]
        spent = {each: self._spent(each) for each in sharing}
        total = (sum(spent.values()) + schedule.n_at_once * max(0.0, wall)) / len(sharing)
        # Before the network has a model, its pace is unknown.
        if search is not network and (network.ranking.winner or math.isinf(wall)):
            total = min(total, self._committed(network) + network.seconds_to_come())
        return TimeBudget(total, total - spent[search], wall)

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

    def _seconds_left(self) -> float:
        """Until the deadline, or until the trials to come have run at the pace so far."""
        network = self.searches[0]
        each = self._committed(network) + network.seconds_to_come()
        work = sum(max(0.0, each - self._spent(search)) for search in self.searches)
        by_pace = work / self.schedule.n_at_once if network.typical_seconds else math.inf
        return min(self.schedule.deadline - time.time(), by_pace)

    def _log(self, search: FamilySearch, trial: TrialRecord) -> None:
        """Logs a line when a trial ends, and now and then one about a trial that is running."""
        if trial.state != "running" or time.time() - self._logged > _SECONDS_BETWEEN_LOGS:
            self._logged, is_best = time.time(), trial is search.ranking.leader
            logger.info(trial_line(trial, self.error_name, is_best, self._seconds_left()))

    def _discard_losers(self) -> None:
        """Keeps the models that may be shipped, and the defaults, which they are compared with."""
        kept = [running.record for running in self._running.values()]
        for ranking in (search.ranking for search in self.searches):
            kept += filter(None, [ranking.winner, ranking.defaults])
            kept += self.ensemble.worth_keeping(ranking)
        for search in self.searches:
            for folder in find(self._models, f"{search.name}-*") - set(map(self.folder, kept)):
                remove_tree(folder)
