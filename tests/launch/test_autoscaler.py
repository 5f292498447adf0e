"""Ray's real autoscaler, with the provider that starts its nodes on this machine."""

import json
import os
import secrets
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from tests import jobs


@contextmanager
def bare_head(config, environment):
    command = ["ray", "start", "--head", "--block", "--num-cpus=0", "--include-dashboard=false"]
    with psutil.Popen(
        [*command, f"--autoscaling-config={config}"],
        env=os.environ | {"PATH": jobs.PATH, "PYTHONUNBUFFERED": "1"} | environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as head:
        try:
            next(line for line in head.stdout if "Ray runtime started" in line)
            yield
        finally:
            for process in [head, *head.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()


def test_a_fit_grows_the_cluster_from_a_bare_head(installed, small_job, tmp_path):
    from ray.autoscaler._private.fake_multi_node import node_provider as fake

    def node_type(most, **resources):
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    config = {
        "cluster_name": "growing",
        "max_workers": 2,
        "provider": {
            "type": "external",
            "module": "tests.launch.provider.LocalNodes",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": fake.FAKE_HEAD_NODE_ID,
        },
        "auth": {},
        "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            fake.FAKE_HEAD_NODE_TYPE: node_type(0, CPU=0),
            "worker": node_type(2, CPU=1, memory=4 << 30, object_store_memory=200 << 20),
        },
        "idle_timeout_minutes": 5,
        "upscaling_speed": 1.0,
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for step in ("initialization", "setup", "head_setup", "worker_setup"):
        config[f"{step}_commands"] = []
    config |= {"head_start_ray_commands": [], "worker_start_ray_commands": []}
    (file := tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    environment = {
        "HOME": str(tmp_path),  # where the launcher leaves that file
        "RAY_TMPDIR": str(installed),
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "PYTHONPATH": str(jobs.CHECKOUT),
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
    }
    head = dict.fromkeys(
        ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], fake.FAKE_HEAD_NODE_ID
    )
    with bare_head(file, environment | head):
        fit, joined = ["tabray", "fit", *small_job], environment | {"RAY_ADDRESS": "auto"}
        status, log = jobs.run([*fit, "--workers=2"], **joined)
        assert status == 0
        assert "Waiting for 1 more CPU(s), with 0 worker machine(s) up" in log
        assert "0 worker machine" not in log.partition("Counting ids")[2]
        # On a quick machine, the fit ends before the second node that it asked for is up.
        for _ in range(20):
            if " 2 worker" in (nodes := jobs.run(["ray", "status"], **joined)[1]):
                break
            time.sleep(3)
        assert " 2 worker" in nodes
        status, log = jobs.run([*fit, "--workers=3", f"--out={tmp_path / 'more'}"], **joined)
        assert status == 2
        assert "--workers 3 needs as many CPUs, and there are 2" in log
