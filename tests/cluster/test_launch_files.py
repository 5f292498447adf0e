import re
from pathlib import Path

import pytest
import yaml

from tabray.config.job import make_job
from tabray.config.prediction import make_prediction
from tests.jobs import CHECKOUT


@pytest.mark.parametrize("name", ["cluster.yaml", "jobs/on-premises.yaml"])
def test_ray_accepts_the_file_and_reads_each_of_its_provider_keys(name):
    from ray.autoscaler._private import util

    config = yaml.safe_load((CHECKOUT / name).read_text())
    prepared = util.prepare_config(config)
    util.validate_config(prepared)
    folder = Path(util.__file__).parent / config["provider"]["type"]
    source = "".join(file.read_text() for file in folder.glob("*.py"))
    # The schema lets any key through here.
    read = re.findall(r'(?:provider_config|\["provider"\])(?:\[|\.get\()"(\w+)"', source)
    assert set(config["provider"]) - set(read) == {"type"}
    commands = str([value for key, value in prepared.items() if key.endswith("_commands")])
    assert "0.0.0.0" not in commands
    assert "pip" not in commands  # none of Ray's defaults, which install its nightly build
    assert prepared["auth_mode"] == "token"


def test_the_job_files_fit_together():
    search, fit = (make_job({}, str(CHECKOUT / "jobs" / f"{n}.yaml")) for n in ("search", "fit"))
    prediction = make_prediction({"keep": ["flight"]}, str(CHECKOUT / "jobs" / "predict.yaml"))
    assert (prediction.run, prediction.keep) == (search.paths.out, ("flight",))
    assert fit.paths.out != search.paths.out
