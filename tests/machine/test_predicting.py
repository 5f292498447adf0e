from pathlib import Path

import pytest
import torch

from tabray import InputError
from tabray.machine.hardware import current_threads
from tests import tables
from tests.command_line import run_tabray

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def test_predict_takes_threads_and_device_from_flags_and_job_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tabray.machine.hardware.available_cpus", lambda: 16)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (tmp_path / "job.yaml").write_text("threads: 3\ndevice: cuda")
    command, seen = ["predict", STORED / "run", STORED / "rows.parquet"], set()
    flags = {"out": tmp_path / "out.parquet", "config": tmp_path / "job.yaml"}
    with pytest.raises(InputError, match="needs a GPU"):
        run_tabray(*command, **flags)
    with tables.logged(lambda line: seen.add((torch.get_num_threads(), current_threads()))):
        run_tabray(*command, **flags, device="cpu")
    assert seen == {(3, 3)}
