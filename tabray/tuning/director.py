"""Shares the places and the time between the two sides, and stops trials that should stop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabray.storage import Location, find, remove_tree
from tabray.training.job import Limit
from tabray.tuning.ledger import Ledger
from tabray.tuning.records import DEFAULTS, WIDEST, Record, State
from tabray.tuning.side import Allowance, SideSearch
from tabray.tuning.standings import N_FINALISTS
from tabray.tuning.trial import Order, TrialResult

_LONGEST_CATBOOST = 0.5  # of its time, for one trial
_MOST_OVERHEAD = 2.0  # seconds of one trial; any more was a wait for an actor or a machine
_RELIABLE_PERCENT = 15  # from which a network's pace tells when it will end


@dataclass(frozen=True)
class Schedule:
    n_places: int
    deadline: float  # as `time.time`
    # The seconds to keep for afterwards, given the leading network's.
    reserve: Callable[[float], float] = lambda seconds: 0.0


@dataclass
class _Running:
    side: SideSearch
    ledger: Ledger
    number: int
    order: Order
    started: float
    is_pruned: bool = False
    first_report: tuple[int, float] | None = None  # its step and time

    @property
    def record(self) -> Record:
        return self.ledger.records[self.number]

    def stop(self) -> None:
        if self.order.limit.marker:
            self.order.limit.marker.write_bytes(b"")


class Director:
    """`sides` starts with the network. CatBoost, if it is there, gets as much time."""

    def __init__(
        self,
        sides: Sequence[SideSearch],
        schedule: Schedule,
        seed: int,
        folders: tuple[Location, Location],
        announce: Callable[[SideSearch, Record], None],
    ) -> None:
        """`folders` are for the trials' models, which outlast the command, and for scratch."""
        self.is_interrupted = False
        self._sides, self._schedule, self._seed, self._announce = sides, schedule, seed, announce
        self._models, self._scratch = folders
        self._running: dict[str, _Running] = {}
        self._overheads = dict.fromkeys(sides, 0.0)  # seconds that trials held a place, idle
        self._scratch.mkdir(parents=True, exist_ok=True)
        for side in sides:
            self._discard_losers(side)

    @property
    def is_idle(self) -> bool:
        return not self._running

    @property
    def interruption(self) -> Location:
        """A `Limit`'s marker for work that follows the trials."""
        return self._scratch / "interrupted"

    def folder(self, trial: Record) -> Location:
        return self._models / f"{trial.side}-{trial.number:04}"

    def next(self) -> Order | None:
        """The side that has had less goes first."""
        if self.is_interrupted or len(self._running) >= self._schedule.n_places:
            return None
        for side in sorted(self._sides, key=lambda s: (not s.needs_defaults, self._committed(s))):
            allowance = self._allowance(side)
            is_first = side.needs_defaults or side is self._sides[0]
            if not is_first and math.isinf(allowance.wall) and not self._sides[0].typical_seconds:
                continue  # CatBoost's time follows from the network's pace, which is not yet known
            if begun := side.next(allowance):
                ledger, record = begun
                order = self._order(side, record, ledger is side.repeats, allowance)
                self._running[order.name] = _Running(
                    side, ledger, record.number, order, time.time()
                )
                return order
        return None

    def report(self, name: str, step: int, loss: float) -> None:
        running = self._running[name]
        side, is_behind = running.side, running.ledger.report(running.number, step, loss)
        record, is_network = running.record, side.name == "network"
        running.first_report = running.first_report or (step, time.time())
        self._announce(side, record)
        if is_network and step == 100:
            return
        allowance = self._allowance(side)
        is_too_slow = is_network and self._seconds_to_go(running, step) > allowance.wall
        has_rival = record.role != DEFAULTS and side.standings.leader is not None
        running.is_pruned |= has_rival and (is_too_slow or (is_behind and side.should_stop(record)))
        is_spent = allowance.wall < 0 or (not is_network and has_rival and allowance.left < 0)
        if running.is_pruned or is_spent:
            running.stop()

    def end(
        self, name: str, result: TrialResult | None, seconds: float, cpu_seconds: float
    ) -> None:
        """Without a result, the trial failed."""
        running = self._running.pop(name)
        state: State = "failed"
        if result and math.isfinite(result.loss):
            state = "finished" if result.is_whole else "pruned" if running.is_pruned else "cut"
        held = time.time() - running.started
        spent = {"seconds": seconds or held, "cpu_seconds": cpu_seconds}
        self._overheads[running.side] += min(max(0.0, held - spent["seconds"]), _MOST_OVERHEAD)
        loss, findings = (result.loss, result.findings) if result else (None, {})
        record = running.ledger.end(running.number, state, loss, **spent, **findings)
        self._announce(running.side, record)
        if running.ledger is running.side.repeats:
            remove_tree(running.order.folder)
        self._discard_losers(running.side)

    def interrupt(self) -> None:
        """Running trials end at their next step, with what they have."""
        self.is_interrupted = True
        self.interruption.write_bytes(b"")
        for running in list(self._running.values()):
            running.stop()

    def _order(self, side: SideSearch, trial: Record, is_repeat: bool, allowed: Allowance) -> Order:
        name = f"{side.name}-{'repeat-' * is_repeat}{trial.number:04}"
        seconds = allowed.wall
        # The verdict needs both sides' defaults to finish, so they may take all the time there is.
        if trial.role == DEFAULTS and self._schedule.n_places == 1 and side.name == "network":
            seconds = min(seconds, allowed.total)  # or CatBoost's turn might never come
        elif trial.role != DEFAULTS and side.name == "catboost":
            seconds = min(seconds, _LONGEST_CATBOOST * allowed.total)
        return Order(
            name,
            side.candidates.settings(trial.parameters, trial.sizes),
            (self._seed + trial.findings.get("seed_offset", 0)) % 2**31,
            self._scratch / name if is_repeat else self.folder(trial),
            Limit(time.time() + seconds, self._scratch / f"{name}.stop"),
            wants_importances=trial.role == DEFAULTS,
            sized_columns=side.candidates.sized_columns() if trial.role == WIDEST else (),
        )

    def _allowance(self, side: SideSearch) -> Allowance:
        network, schedule = self._sides[0], self._schedule
        leader = network.standings.leader
        wall = schedule.deadline - time.time() - schedule.reserve(leader.seconds if leader else 0)
        spent = {each: self._spent(each) for each in self._sides}
        total = (sum(spent.values()) + schedule.n_places * max(0.0, wall)) / len(self._sides)
        if side is network:
            # What CatBoost leaves unused is not the network's to take.
            return Allowance(total, total - spent[side], wall)
        to_come = network.seconds_to_come()
        is_over = not to_come and not network.may_repeat and not self._running_of(network)
        if leader or math.isinf(wall):  # before that, the network's pace is unknown
            total = min(total, self._committed(network) + to_come)
        return Allowance(total, total - spent[side], wall, math.isinf(wall) and not is_over)

    def _running_of(self, side: SideSearch) -> list[float]:
        """The seconds that each of its running trials has had."""
        return [time.time() - r.started for r in self._running.values() if r.side is side]

    def _spent(self, side: SideSearch) -> float:
        working = sum(record.seconds for record in side.records) + sum(self._running_of(side))
        return working + self._overheads[side]

    def _committed(self, side: SideSearch) -> float:
        typical = side.typical_seconds
        return self._spent(side) + sum(max(typical - s, s / 2) for s in self._running_of(side))

    def _seconds_to_go(self, running: _Running, percent: int) -> float:
        first, since = running.first_report or (percent, 0.0)
        if percent - first < _RELIABLE_PERCENT:
            return 0.0
        return (time.time() - since) * (100 - percent) / (percent - first)

    def _discard_losers(self, side: SideSearch) -> None:
        """Keeps the models that may still win, and CatBoost's defaults, which are reported."""
        records = side.trials.records
        kept = [*side.standings.ranked[:N_FINALISTS], *(r for r in records if r.state == "running")]
        kept += [r for r in records if r.role == DEFAULTS and side.name == "catboost"]
        for folder in find(self._models, f"{side.name}-*") - set(map(self.folder, kept)):
            remove_tree(folder)
