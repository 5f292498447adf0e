"""Emulators of GCS and Azure on loopback. Each gives a bucket, and needs no real credentials."""

import base64
import hmac
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import pytest

from tabray import storage

AZURE_KEY = base64.b64encode(b"not a real key").decode()


@contextmanager
def gcs_server():
    """A process of its own, since Arrow keeps the GIL while it opens an object."""
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", "-q"]
    with _serving([*command, "--in-memory", "--default-bucket=bucket", "--port"]) as host:
        yield storage.locate(f"gs://anonymous@bucket?scheme=http&endpoint_override={host}")


@contextmanager
def azure_server():
    if not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite: npm install --global azurite")
    command = ["azurite-blob", "--silent", "--inMemoryPersistence", "--disableTelemetry"]
    command += ["--skipApiVersionCheck", "--blobHost", "127.0.0.1", "--blobPort"]
    with (
        _serving(command, AZURITE_ACCOUNTS=f"account:{AZURE_KEY}") as host,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AZURE_STORAGE_KEY", AZURE_KEY)
        container = storage.locate(f"abfs://account@{host}/container?enable_tls=false")
        container.filesystem.create_dir(container.path)
        yield container


def read_only_token():
    """An account SAS for `azure_server`."""
    fields = {"sp": "rl", "ss": "b", "srt": "sco", "se": "2100-01-01T00:00:00Z", "sv": "2019-02-02"}
    text = "account\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format(**fields)
    signature = hmac.digest(base64.b64decode(AZURE_KEY), text.encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(signature)})


@contextmanager
def _serving(command, **environment):
    """`command` takes a port at its end."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen(
        [*command, str(port)], env=os.environ | environment, stdout=subprocess.DEVNULL
    )
    try:
        while True:
            assert server.poll() is None
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
