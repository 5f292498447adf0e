import re
import tomllib
from pathlib import Path

import pytest
import yaml

from tabray.config.job import make_job
from tabray.config.prediction import make_prediction
from tabray.machine.node_groups import NodeGroup
from tests.jobs import CHECKOUT
from tests.s3 import s3_server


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


@pytest.fixture(scope="module")
def aws_config(tmp_path_factory):
    """cluster.yaml with each node type's resources, which the launcher asks a mock of AWS for."""
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config

    config = prepare_config(yaml.safe_load((CHECKOUT / "cluster.yaml").read_text()))
    with s3_server(tmp_path_factory.mktemp("aws")):
        return AWSNodeProvider.fillout_available_node_types_resources(config)


def started_for(config, requests):
    """The nodes by type that Ray's scheduler starts for these requests, in an empty cluster."""
    from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil

    types = {
        name: NodeTypeConfig(name, 0, kind["max_workers"], resources=kind["resources"])
        for name, kind in config["available_node_types"].items()
    }
    asked = ResourceRequestUtil.group_by_count(list(map(ResourceRequestUtil.make, requests)))
    request = SchedulingRequest(True, types, config["max_workers"], resource_requests=asked)
    reply = ResourceDemandScheduler().schedule(request)
    return {launch.instance_type: launch.count for launch in reply.to_launch}


@pytest.mark.parametrize("cpus_each", [1, 0.95])
@pytest.mark.parametrize("n_tasks", [1, 20, 34, 100, 250])
def test_cpu_tasks_start_only_spot_cpu_nodes(aws_config, n_tasks, cpus_each):
    ((name, count),) = started_for(aws_config, [{"CPU": cpus_each}] * n_tasks).items()
    kind = aws_config["available_node_types"][name]
    assert kind["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert "GPU" not in kind["resources"]
    assert count == -(-n_tasks // (kind["resources"]["CPU"] // cpus_each))


def test_the_dear_nodes_start_for_what_only_they_can_hold(aws_config):
    assert started_for(aws_config, [{"CPU": 32, "memory": 80e9}]) == {"cpu": 1}
    assert started_for(aws_config, [{"CPU": 32, "memory": 150e9}]) == {"memory": 1}
    assert started_for(aws_config, [{"CPU": 11, "GPU": 1}] * 4) == {"gpu": 1}


@pytest.mark.parametrize("name", ["jobs/install.sh", "jobs/kuberay/Dockerfile"])
def test_a_node_gets_every_extra_that_a_laptop_can_have(name):
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    (installed,) = re.findall(r"\[(aws,.*?)\]", (CHECKOUT / name).read_text())
    assert set(installed.split(",")) == set(extras["optional-dependencies"]) - {"demo", "dev"}


def test_the_rayjob_tells_tabray_of_the_groups_that_rays_autoscaler_finds_in_it():
    from ray.autoscaler._private.kuberay import autoscaling_config

    job = yaml.safe_load((CHECKOUT / "jobs" / "kuberay" / "rayjob.yaml").read_text())["spec"]
    cluster = {"metadata": {"name": "a", "namespace": "b"}, "spec": job["rayClusterSpec"]}
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)
    found = [kind for kind in config["available_node_types"].values() if kind["resources"]["CPU"]]
    told = list(map(NodeGroup.parsed, re.findall(r"--nodes (\S+)", job["entrypoint"])))
    assert [(kind["min_workers"], kind["max_workers"]) for kind in found] == [
        (0, group.count) for group in told
    ]
    assert [{"GPU": 0} | kind["resources"] for kind in found] == [one.resources for one in told]
    assert started_for(config, [{"CPU": 0.9}] * 20).keys() == {"cpu"}
    version = job["rayClusterSpec"]["rayVersion"]
    assert f"\nray=={version}\n" in (CHECKOUT / "constraints.txt").read_text()


def test_the_job_files_fit_together():
    search, fit = (make_job({}, str(CHECKOUT / "jobs" / f"{n}.yaml")) for n in ("search", "fit"))
    prediction = make_prediction({"keep": ["flight"]}, str(CHECKOUT / "jobs" / "predict.yaml"))
    assert (prediction.run, prediction.keep) == (search.paths.out, ("flight",))
    assert fit.paths.out != search.paths.out
