import os
import pwd
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

import tabray
from tests import jobs


@contextmanager
def sshd(home, folder):
    """On loopback. It alone is told that this user lives in `home`. Gives the key to log in."""
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", folder / name], check=True)
    user = pwd.getpwuid(os.getuid())
    others = [line for line in Path("/etc/passwd").read_text().splitlines() if "sshd" in line]
    entry = f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}::{home}:/bin/bash"
    (folder / "passwd").write_text("\n".join([entry, *others, ""]))
    passed_on = ("RAY_", "AWS_EC2", "GLOO_", "PIP_")
    environment = [f'"{k}={v}"' for k, v in os.environ.items() if k.startswith(passed_on)]
    environment.append(f"PATH={(home / 'tabray-venv/bin/python').resolve().parent}:/usr/bin:/bin")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"StrictModes no\nPasswordAuthentication no\nPidFile none\nSetEnv {' '.join(environment)}\n"
    )
    script = f"""mount --bind {folder}/passwd /etc/passwd && mount -t tmpfs none /run &&
        mkdir /run/sshd && exec {shutil.which("sshd")} -D -e -f {folder}/sshd_config"""
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script]) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", 22)):
                assert server.poll() is None
                time.sleep(0.1)
            yield {"ssh_user": user.pw_name, "ssh_private_key": str(folder / "user")}
        finally:
            server.terminate()


def test_ray_up_and_then_a_job(own_pids, installed, small_job, tmp_path, monkeypatch):
    if not socket.socket().connect_ex(("127.0.0.1", 22)):
        pytest.skip("port 22 is taken: run it in a network namespace")
    monkeypatch.setenv("HOME", str(tmp_path))  # for the launcher's token
    monkeypatch.setenv("RAY_TMPDIR", str(installed))
    config = yaml.safe_load((jobs.CHECKOUT / "jobs" / "on-premises.yaml").read_text())
    config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
    start = config["head_start_ray_commands"]
    start.remove("ray stop")  # the head ends with the PID namespace, so nothing is ended by name
    start[0] = start[0].replace(" --num-cpus=0 --num-gpus=0", "")
    # Without a network, the set-up command can only build tabray with what is installed.
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")
    with sshd(installed / "home", tmp_path) as auth:
        (file := tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config | {"auth": auth}))
        assert jobs.run(["ray", "up", "--yes", "--no-config-cache", file])[0] == 0
        command = jobs.submission("search.yaml", *small_job, "--trials=2")
        head = {"RAY_API_SERVER_ADDRESS": "http://127.0.0.1:8265", "RAY_AUTH_MODE": "token"}
        status, log = jobs.run(["ray", "job", "list"], RAY_AUTH_TOKEN="0" * 64, **head)
        assert status != 0
        assert "token" in log.lower()
        status, log = jobs.run(command, **head)
    assert status == 0
    assert f"Run: {tmp_path / 'run'}" in log
    assert len(tabray.load(tmp_path / "run").predict(jobs.flights())) == 1500
