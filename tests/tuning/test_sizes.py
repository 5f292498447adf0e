import numpy as np
import pandas as pd
import pytest

import tabray
from tabray import InputError
from tabray.models.network.sizes import SizeSettings, Sizing, choose_sizing
from tests import tables

SETS = ["combinations.count=0", "network.members=1", "sizes.widest=16", "training.evaluations=2"]


@pytest.fixture(scope="module")
def tastes():
    """Users and items meet in six dimensions. `noise` has the most ids, and says nothing."""
    rng, n = np.random.default_rng(0), 30_000
    user, item, noise = (rng.integers(size, size=n) for size in (100, 100, 2000))
    liking = np.vecdot(rng.normal(size=(100, 6))[user], rng.normal(size=(100, 6))[item])
    ids = {"user": user, "item": item, "noise": noise}
    columns = {name: [f"id{value}" for value in values] for name, values in ids.items()}
    return pd.DataFrame({**columns, "liking": liking + rng.normal(size=n)})


def test_a_noise_column_is_cut_and_an_informative_one_stays_wide(tastes, tmp_path):
    sets = [*SETS, "categorical.dim=learned", "training.epochs=8"]
    result = tables.fit_frame(tastes, tmp_path, "liking", sets=sets)
    columns, test = result["columns"], result["targets"]["liking"]["test"]
    assert columns["noise"]["dim"] <= 2
    assert min(columns["user"]["dim"], columns["item"]["dim"]) >= 6
    assert columns["noise"]["importance"] < 0.02 * columns["user"]["importance"]
    assert test["network"] < test["constant"] / 2
    saved = sum(file.stat().st_size for file in (tmp_path / "run").rglob("embeddings-*"))
    assert saved < 2000 * 16 * 4 / 2  # the files are smaller too
    assert "learned" not in (tmp_path / "run" / "best.yaml").read_text()


def test_int8_embeddings_take_a_quarter_of_the_bytes_and_score_alike(tastes, tmp_path):
    sizes, scores = {}, {}
    for dtype in ("float32", "int8"):
        (folder := tmp_path / dtype).mkdir()
        sets = [*SETS, f"network.embedding_dtype={dtype}", "training.epochs=4"]
        result = tables.fit_frame(tastes, folder, "liking", sets=sets)
        sizes[dtype] = sum(file.stat().st_size for file in folder.rglob("embeddings-*"))
        assert 0 < sizes[dtype] - result["embedding_bytes"] < 500  # the header
        scores[dtype] = tabray.load(folder / "run").predict(tastes[:2000]).to_numpy()
    assert sizes["int8"] < 0.26 * sizes["float32"]
    assert 0 < np.std(scores["int8"] - scores["float32"]) < 0.02 * np.std(scores["float32"])


@pytest.mark.parametrize("dim", [[], ["categorical.dim=learned"], ["columns.user.dim=32"]])
def test_the_cap_on_bytes_holds(tastes, tmp_path, dim):
    sets = [*SETS, *dim, "sizes.max_mb=0.02", "training.epochs=1"]
    result = tables.fit_frame(tastes[:4000], tmp_path, "liking", sets=sets)
    assert 0 < result["embedding_bytes"] <= 20_000


def test_a_cap_that_the_users_own_sizes_break_is_refused(tastes, tmp_path):
    with pytest.raises(InputError, match="max_mb allows 1 kB"):
        tables.fit_frame(tastes[:4000], tmp_path, "liking", sets=["sizes.max_mb=0.001"])


@pytest.mark.parametrize(
    ("max_mb", "n_bytes"), [(None, 2_000_000), (1.95, 1_900_000), (1, 100_000), (0.01, 100_000)]
)
def test_a_cut_must_save_bytes_in_proportion_to_its_cost(max_mb, n_bytes):
    rises = {10_000_000: 0, 2_000_000: 0.001, 1_900_000: 0.0015, 100_000: 0.05}
    front = [Sizing({}, size, rise) for size, rise in rises.items()]
    assert choose_sizing(front, SizeSettings(tolerance=0.002, max_mb=max_mb)).n_bytes == n_bytes
