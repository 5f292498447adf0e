from pathlib import Path

import pytest
import torch

import tabray
from tabray.models.predictor import Predictor

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def test_a_loaded_model_takes_threads_and_device(monkeypatch):
    monkeypatch.setattr("tabray.machine.hardware.available_cpus", lambda: 16)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    model, rows, seen = tabray.load(STORED / "run"), STORED / "rows.parquet", []
    predict = Predictor.predict
    monkeypatch.setattr(
        Predictor,
        "predict",
        lambda *arguments: seen.append(torch.get_num_threads()) or predict(*arguments),
    )
    model.predict(rows, threads=3, device="cpu")
    assert (seen, torch.get_num_threads()) == ([3], 1)
    with pytest.raises(tabray.InputError, match="needs a GPU"):
        model.predict(rows, device="cuda")
