"""Ray's real autoscaler, with the provider that starts its nodes on this machine."""

import json
import secrets

from tests import jobs


def test_a_fit_grows_the_cluster_from_a_bare_head(own_pids, installed, small_job, tmp_path):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    def node_type(most, **resources):
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    config = {
        "cluster_name": "growing",
        "max_workers": 2,
        "provider": {
            "type": "fake_multinode",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": FAKE_HEAD_NODE_ID,
        },
        "auth": {},
        "head_node_type": "head",
        "available_node_types": {
            "head": node_type(0, CPU=0),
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
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "20",  # machines take a while to come
    }
    head = dict.fromkeys(
        ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID
    )
    start = ["ray", "start", "--head", "--num-cpus=0", f"--autoscaling-config={file}"]
    try:
        # Its daemons would hold a pipe open.
        started = ["sh", "-c", f'"$@" --include-dashboard=false >{tmp_path}/log 2>&1', "-", *start]
        assert jobs.run(started, **environment, **head)[0] == 0
        fit, joined = ["tabray", "fit", *small_job], environment | {"RAY_ADDRESS": "auto"}
        status, log = jobs.run([*fit, "--workers=2"], **joined)
        assert status == 0
        assert "Waiting for 1 more CPU(s), with 0 worker machine(s) up" in log
        assert "0 worker machine" not in log.partition("Counting ids")[2]
        _, nodes = jobs.run(["ray", "status"], **joined)
        assert " 2 worker" in nodes
        status, log = jobs.run([*fit, "--workers=3", f"--out={tmp_path / 'more'}"], **joined)
        assert status == 2
        assert "--workers 3 needs as many CPUs, and there are 2" in log
    finally:
        jobs.run(["ray", "stop", "--force"])
