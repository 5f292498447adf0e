import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import AuthenticationError

import pytest

from tabray.embeddings import shard
from tabray.embeddings.local import LocalStore
from tabray.embeddings.plain import PlainTable
from tabray.embeddings.rpc import Endpoint, RpcClient, serve
from tests.embeddings import contract

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def test_a_server_admits_only_clients_who_know_its_secret():
    endpoint = serve({"a": 1}, "127.0.0.1", n_clients=1)
    with pytest.raises(AuthenticationError):
        RpcClient(Endpoint(endpoint.address, b"a guess"))
    client = RpcClient(endpoint)
    with pytest.raises(KeyError):
        client("pop", "b").get()
    assert client("pop", "a").get() == 1


@pytest.mark.parametrize("sent", [b"", b"\0\0\0\x10half"])
def test_a_silent_connection_keeps_no_client_out(sent):
    endpoint = serve({"a": 1}, "127.0.0.1", n_clients=1)
    with ThreadPoolExecutor(1) as pool, socket.create_connection(endpoint.address) as silent:
        silent.sendall(sent)
        assert pool.submit(lambda: RpcClient(endpoint)("pop", "a").get()).result(timeout=30) == 1


def test_local(tmp_path):
    contract.check(LocalStore, tmp_path)


def test_local_in_plain_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "_new_table", PlainTable)
    contract.check(LocalStore, tmp_path)


def test_sharded_and_each_layout_resumes_the_one_before(tmp_path, pytestconfig):
    for world in "123":
        (tmp_path / world).mkdir()
    contract.check(LocalStore, tmp_path / "1")
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", contract.__name__, str(rank), tmp_path],
            cwd=pytestconfig.rootpath,
            env={**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK},
        )
        for rank in range(3)
    ]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    contract.check_resumes(LocalStore, tmp_path / "3")


@pytest.mark.parametrize(("n_workers", "n_servers"), [(1, 1), (2, 3), (3, 1)])
def test_servers_and_resuming_from_their_files(tmp_path, n_workers, n_servers):
    contract.check_served(tmp_path, n_workers, n_servers)
    contract.check_resumes(LocalStore, tmp_path)
