"""The splits of --cv."""

import numpy as np
import pytest

from tabray.table.hashing import mix
from tabray.table.split import UNUSED, Fold, Part, Split, stratified_parts

HELD_OUT = (Part.VALID, Part.TEST)


def parts_by_fold(units, times, count, seed, given=None, step=1):
    """[count, n], with borders that are set from every `step`-th row."""
    sample = (units[::step], None if times is None else times[::step], seed, len(units), HELD_OUT)
    splits = (Split.from_sample(*sample, given or {}, Fold(at, count)) for at in range(count))
    return np.array([split.parts(units, times) for split in splits])


@pytest.mark.parametrize("seed", range(8))
def test_each_row_is_tested_once_and_a_group_stays_whole(seed):
    rng = np.random.default_rng(seed)
    count, groups = int(rng.integers(2, 9)), rng.integers(rng.integers(200, 2000), size=4000)
    parts = parts_by_fold(mix(groups.astype("u8")), None, count, seed, step=1 + seed % 3)
    assert ((parts == Part.TEST).sum(axis=0) == 1).all()
    assert (parts == Part.TEST).mean(axis=1) == pytest.approx(1 / count, rel=0.3)
    assert (parts == Part.VALID).mean(axis=1) == pytest.approx(0.1, rel=0.3)
    assert np.unique(np.vstack([groups, parts]), axis=1).shape[1] == len(set(groups))


@pytest.mark.parametrize("seed", range(8))
def test_a_backtest_learns_only_from_before_its_window_and_the_windows_adjoin(seed):
    rng = np.random.default_rng(seed)
    count, times = int(rng.integers(2, 9)), rng.integers(200, size=4000).astype(float)
    given = {Part.TEST: 150.0} if seed % 2 else {}
    parts = parts_by_fold(np.arange(4000, dtype="u8"), times, count, seed, given, 1 + seed % 3)
    for fold in parts[:, times.argsort()]:
        assert (np.diff(np.where(fold == UNUSED, 3, fold)) >= 0).all()
        assert set(Part) <= set(fold)
    first = times[parts[0] == Part.TEST].min()
    assert first == (150 if given else pytest.approx(120 if count == 2 else 100, abs=8))
    assert ((parts == Part.TEST).sum(axis=0) == (times >= first)).all()


def test_a_rare_class_is_dealt_to_the_folds_in_turn():
    rows, strata = np.arange(19, dtype="u8"), np.repeat([0, 1], [7, 12])
    parts = [stratified_parts(rows, strata, 0, 1000, HELD_OUT, Fold(at, 4)) for at in range(4)]
    assert ((np.array(parts) == Part.TEST).sum(axis=0) == 1).all()
    assert all(set(fold[strata == stratum]) == set(Part) for fold in parts for stratum in (0, 1))
