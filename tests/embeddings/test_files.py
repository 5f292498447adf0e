import re
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tabray.embeddings import shard
from tabray.embeddings.files import MappedRows, shard_path, write_shard
from tabray.embeddings.local import LocalStore
from tabray.embeddings.shard import EmbeddingShard
from tabray.embeddings.store import TableShape
from tabray.errors import InputError
from tests.embeddings.contract import CPU, SHAPES, Reference, assert_same, batch, every_row, train

NAME = "embeddings-0-00001-of-00003.safetensors"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """First values, as three shards save them a few rows at a time."""
    monkeypatch.setattr(shard, "_CHUNK", 50)
    for index in range(3):
        EmbeddingShard(SHAPES, 0, CPU, index, 3).save(tmp_path)()
    return tmp_path


@pytest.mark.parametrize("n", [0, 1, 50])
def test_mapped_equals_pulled(saved, n):
    ids, _ = batch(n, 0)
    assert_same(MappedRows(saved, SHAPES).pull(ids), LocalStore(SHAPES, 0, CPU).pull(ids))


@pytest.mark.parametrize("magnitude", [0, 1e-6, 1, 1e4])
def test_int8_rounds_to_a_step_and_rounding_again_changes_nothing(tmp_path, magnitude):
    shapes = [TableShape(101, 5)]
    rows = magnitude * torch.randn(101, 5, generator=torch.Generator().manual_seed(0))
    rounded = []
    for name in ("first", "again"):
        (small := tmp_path / name / "int8").mkdir(parents=True)
        for index in range(2):
            part = (rounded or [rows])[0][index::2].numpy()
            path = shard_path(small.parent, "embeddings-0", index, 2)
            write_shard(path, TableShape(*part.shape), [part])
        MappedRows(small.parent, shapes).write_in_int8(small)
        rounded += every_row(MappedRows(small, shapes), shapes)
    assert (rounded[0] - rows).abs().max() <= rows.abs().max() / 127
    assert torch.equal(*rounded)
    tensors = load_file(small / "embeddings-0-00001-of-00002.safetensors")
    assert torch.equal(tensors["rows"] * tensors["scale"], rounded[0][1::2])


def test_the_files_are_ordinary_safetensors(saved):
    files = {path.name: load_file(path) for path in saved.iterdir()}
    assert_same(files[NAME]["rows"], every_row(LocalStore(SHAPES, 0, CPU))[0][1::3])


def test_without_moments_the_optimiser_starts_afresh(saved):
    for path in saved.glob("moments-*"):
        path.unlink()
    store = LocalStore(SHAPES, 1, CPU)
    train(store, Reference(every_row(store)))
    store.load(saved)
    train(store, Reference(every_row(MappedRows(saved, SHAPES))))


def test_a_failed_load_changes_nothing(saved):
    (saved / "moments-2-00000-of-00003.safetensors").unlink()
    store = LocalStore(SHAPES, 1, CPU)
    before = every_row(store)
    with pytest.raises(InputError, match="moments-2-00000"):
        store.load(saved)
    assert_same(every_row(store), before)


@pytest.mark.parametrize("n_bytes", [None, 0, 5, 30, -4])
def test_a_missing_or_truncated_file_is_named(saved, n_bytes):
    path = saved / NAME
    if n_bytes is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:n_bytes])
    with pytest.raises(InputError, match=re.escape(str(path))):
        MappedRows(saved, SHAPES)


@pytest.mark.parametrize("shape", [TableShape(100, 16), TableShape(101, 8)])
def test_a_file_of_another_shape_is_named(saved, shape):
    with pytest.raises(InputError, match=r"embeddings-0-.* holds a tensor of shape"):
        MappedRows(saved, [shape])


def test_a_missing_table_is_named(tmp_path):
    with pytest.raises(InputError, match=r"embeddings-0-.* is missing"):
        MappedRows(tmp_path / "nowhere", SHAPES)


def test_two_layouts_in_one_folder_are_refused(saved):
    LocalStore(SHAPES, 0, CPU).save(saved)()
    with pytest.raises(InputError, match="mixes"):
        MappedRows(saved, SHAPES)


def test_a_table_of_no_rows_survives_a_save(tmp_path):
    shapes = [TableShape(0, 4)]
    LocalStore(shapes, 0, CPU).save(tmp_path)()
    assert_same(every_row(MappedRows(tmp_path, shapes), shapes), [torch.empty(0, 4)])


def test_importing_and_predicting_need_only_torch_and_numpy(saved, pytestconfig):
    script = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["numba", "llvmlite", "safetensors", "pyarrow", "ray"]))
import torch
from tabray.embeddings import files, local, sharded, store
rows = files.MappedRows(pathlib.Path(sys.argv[1]), [store.TableShape(101, 16)])
rows.pull([torch.tensor([[5]])])
"""
    subprocess.run([sys.executable, "-c", script, saved], cwd=pytestconfig.rootpath, check=True)
