"""One contract, for every model family."""

from dataclasses import replace

import numpy as np
import pytest

from tabray.config.job import make_job
from tabray.config.overrides import check_override
from tabray.engine.local import LocalEngine
from tabray.machine.hardware import current_threads
from tabray.models import BASELINES, EXTRA_BASELINES, FAMILIES
from tabray.models.family import FitTask, TrialSpec
from tabray.models.saved import SavedModel
from tabray.models.trial import InThisProcess, load_scores, run_trial
from tabray.preprocess.encode import extend_table
from tabray.preprocess.read import Layout, read_and_split
from tabray.preprocess.sources import TableContext, open_sources
from tabray.training.job import Limit
from tabray.tuning.space import read_space
from tests import tables

QUICK = {
    ("training", "epochs"): 8,
    ("training", "evaluations"): 2,
    ("network", "members"): 2,
    **{(name, "max_trees"): 30 for name in BASELINES},
    **{(name, "rate_factor"): 3 for name in BASELINES},
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return FAMILIES[request.param]


@pytest.fixture(scope="module")
def new_task(shop_data, tmp_path_factory):
    def make(**changes):
        root = tmp_path_factory.mktemp("family")
        folders = (root / name for name in ("model", "checkpoints", "scratch"))
        return replace(FitTask(shop_data, "shop", 0, LocalEngine(), *folders), **changes)

    return make


@pytest.fixture(scope="module")
def trained(family, new_task, shop_data):
    return family.fit(new_task(), family.settings(shop_data.profile, QUICK))


def scores_of(family, folder, data, rows=slice(None)):
    return family.load(folder, data.profile).scores(data.valid.block()[rows])


def assert_beats_the_constant(all_scores, data):
    for label, scores, targets in zip(
        data.profile.labels, all_scores, data.valid.block().targets.T, strict=True
    ):
        assert scores.shape == (len(targets), label.n_outputs)
        constant = np.tile(label.objective.constant, (len(targets), 1))
        assert label.objective.loss(scores, targets) < 0.97 * label.objective.loss(
            constant, targets
        )


def test_it_is_registered_under_its_name_and_its_settings_spell_out(family, shop_data):
    assert FAMILIES[family.name] is family
    settings = family.settings(shop_data.profile, QUICK)
    assert settings != family.settings(shop_data.profile, {})
    spelled = family.as_overrides(settings)
    assert family.settings(shop_data.profile, spelled) == settings
    assert all(check_override(path, value) == value for path, value in spelled.items())
    assert family.memory(shop_data, settings) > 0


def test_every_ready_space_searches_it(family):
    for name in ("quick", "default", "thorough", "compact"):
        assert any(path[0] in family.sections for path in read_space(name).named)


def test_it_learns_every_task_and_saves_no_pickle(family, trained, shop_data):
    assert_beats_the_constant(scores_of(family, trained.folder, shop_data), shop_data)
    assert {file.suffix for file in trained.folder.iterdir()} <= {".json", ".safetensors", ".cbm"}


def test_a_row_scores_the_same_alone_and_no_rows_score_as_none(family, trained, shop_data):
    whole, one, none = (
        scores_of(family, trained.folder, shop_data, rows)
        for rows in (slice(None), slice(7, 8), slice(0))
    )
    for all_rows, alone, empty in zip(whole, one, none, strict=True):
        np.testing.assert_allclose(alone, all_rows[7:8], atol=1e-5)
        assert empty.shape == (0, all_rows.shape[1])


def test_a_trial_saves_the_model_that_a_fit_does(family, trained, new_task, shop_data, tmp_path):
    spec, steps = TrialSpec("trial", family.name, trained.settings, 0, tmp_path, Limit()), []
    runner = InThisProcess(current_threads())
    result = run_trial(spec, shop_data, runner, lambda step, loss: steps.append(step))
    assert steps == sorted(steps) != []
    saved = family.save(new_task(), trained.settings, tmp_path)
    of_trial, of_fit = (scores_of(family, model.folder, shop_data) for model in (saved, trained))
    np.testing.assert_allclose(np.hstack(of_trial), np.hstack(of_fit), atol=1e-5)
    by_target = zip(
        shop_data.profile.labels, of_trial, shop_data.valid.block().targets.T, strict=True
    )
    losses = [label.objective.loss(scores, targets) for label, scores, targets in by_target]
    assert result.loss == pytest.approx(np.exp(np.log(losses).mean()), rel=0.005)
    for kept, raw in zip(load_scores(tmp_path), of_trial, strict=True):  # they are calibrated
        assert np.corrcoef(kept[:, 0], raw[:, 0])[0, 1] > 0.9999
    on_disk = sum(file.stat().st_size for file in saved.folder.iterdir())
    assert result.measured["model_bytes"] == pytest.approx(on_disk, rel=0.2)
    assert result.measured["row_seconds"] > 0


def test_out_of_time_it_still_gives_a_model_and_says_so(family, trained, new_task, shop_data):
    stopped = family.fit(new_task(limit=Limit(0)), trained.settings)
    assert "stopped" in stopped.held_back(0)[0]
    assert np.isfinite(np.hstack(scores_of(family, stopped.folder, shop_data))).all()


def test_a_refit_on_the_same_rows_gives_the_same_model(family, trained, new_task, shop_data):
    family.refit(task := new_task(), trained)
    again, first = (
        scores_of(family, folder, shop_data) for folder in (task.folder, trained.folder)
    )
    assert_beats_the_constant(again, shop_data)
    assert np.corrcoef(np.hstack(again).ravel(), np.hstack(first).ravel())[0, 1] > 0.97


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    """A run with every family, and the encoded rows of an update in which two users changed."""
    folder, frame = tmp_path_factory.mktemp("updated"), tables.only(tables.shop(5000), "spent")
    sets = [f"{'.'.join(path)}={value}" for path, value in QUICK.items()]
    tables.fit_frame(
        frame[:2500], folder, "spent", sets=sets, baseline=True, extra_baseline=EXTRA_BASELINES
    )
    later = frame[2500:].assign(user=frame["user"].replace({"u1": "new", "u2": "newer"}))
    later.loc[later["user"].isin(["new", "newer"]), "spent"] += 3e6
    job = make_job({"target": "spent"}, in_memory={"data": later})
    run, earlier = TableContext(job, open_sources(job), LocalEngine()), SavedModel(folder / "run")
    parsed = read_and_split(run, Layout.of(earlier, job.csv))
    return earlier, extend_table(run, parsed, earlier).data


@pytest.mark.parametrize("extent", ["ids", "all"])
def test_an_update_learns_new_ids_and_leaves_the_earlier_run(family, new_task, updated, extent):
    earlier, data = updated
    task, settings = new_task(data=data, earlier=earlier), family.settings(data.profile, QUICK)
    if extent == "ids":
        family.update_ids(task, settings, [0])
    else:
        family.fit(task, settings)
    (label,), valid = data.profile.labels, data.valid.block()
    (before,), (after,) = (
        earlier.files.load(family.name).scores(valid),
        scores_of(family, task.folder, data),
    )
    losses = [label.objective.loss(scores, valid.targets[:, 0]) for scores in (before, after)]
    assert losses[1] < 0.97 * losses[0]
    SavedModel(earlier.folder).files.verified(family.name)
