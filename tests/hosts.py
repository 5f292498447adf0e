"""Hosts on one machine, each with its own network, name, processes and temporary files.

They are joined by a bridge in the first, and have no route out. Making them needs root.
"""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil

from tests import jobs

# What would point Ray or gloo at an interface, or keep Ray to one machine.
_UNSET = ("GLOO_SOCKET_IFNAME", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_ADDRESS")
RAY_FOLDER = "/dev/shm/ray"


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    pid: int  # of its first process

    def command(self, *words):
        """The command line that runs these words on the host."""
        unset = [f"--unset={name}" for name in _UNSET]
        return [
            "nsenter",
            f"--target={self.pid}",
            "--all",
            f"--wdns={jobs.CHECKOUT}",
            "env",
            *unset,
            *words,
        ]

    def shell(self, script):
        command = self.command(f"PATH={jobs.PATH}", "bash", "-ec", script)
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def _host(name, address, folder):
    # As on stock Ubuntu, the host's own name leads to a loopback address.
    (names := folder / f"{name}.hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
    script = f"""hostname {name}; mount --bind {names} /etc/hosts; mount -t tmpfs none /dev/shm
        ip link set lo up; echo up; sleep infinity & wait"""
    apart = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with psutil.Popen(["unshare", *apart, "bash", "-ec", script], stdout=subprocess.PIPE) as outer:
        try:
            assert outer.stdout.readline() == b"up\n"
            yield Host(name, address, outer.children()[0].pid)
        finally:
            outer.kill()  # and with it every process of the host


@contextmanager
def hosts(names, folder):
    """Each host but the first is linked to it by an interface there, which has the host's name."""
    with ExitStack() as stack:
        first, *others = found = [
            stack.enter_context(_host(name, f"192.0.2.{number}", folder))
            for number, name in enumerate(names, 10)
        ]
        first.shell("ip link add eth0 type bridge")
        for host in others:
            peer = ["peer", "eth0", "netns", str(host.pid)]
            link = ["ip", "link", "add", host.name, "netns", str(first.pid), "type", "veth", *peer]
            subprocess.run(link, check=True)
            first.shell(f"ip link set {host.name} master eth0 up")
        for host in found:
            host.shell(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        yield found


def can_make_hosts():
    return (
        os.geteuid() == 0
        and not subprocess.run(
            "unshare --net --pid --fork ip link", shell=True, capture_output=True
        ).returncode
    )
