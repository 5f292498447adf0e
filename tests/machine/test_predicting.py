from pathlib import Path

import pytest
import torch

from tabray import InputError
from tabray.commands.predict import predict
from tabray.config.prediction import make_prediction
from tabray.machine.hardware import current_threads

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def test_predict_takes_threads_and_device_from_flags_and_job_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tabray.machine.hardware.available_cpus", lambda: 16)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (tmp_path / "job.yaml").write_text("threads: 3\ndevice: cuda")
    flags = {"run": str(STORED / "run"), "data": str(STORED / "rows.parquet")}
    flags["out"], config, seen = str(tmp_path / "out.parquet"), str(tmp_path / "job.yaml"), set()
    with pytest.raises(InputError, match="needs a GPU"):
        predict(make_prediction(flags, config), print)
    wanted = make_prediction(flags | {"device": "cpu"}, config)
    predict(wanted, lambda line: seen.add((torch.get_num_threads(), current_threads())))
    assert seen == {(3, 3)}
