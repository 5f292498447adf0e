"""Arrow's file system for each kind of address, with the settings that a long job needs."""

import os
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pyarrow import fs

# Arrow's own wait is 3 s, and S3 sends nothing while it copies an object.
_S3_SECONDS = {"request_timeout": 120, "connect_timeout": 5}
_GCS_RETRY_SECONDS = 30  # Arrow's own is a quarter of an hour, even for missing credentials


def open_filesystem(root: str, query: str) -> tuple[fs.FileSystem, str]:
    """The file system of `scheme://authority`, and the path that the root has in it."""
    scheme, options = urlsplit(root).scheme, parse_qs(query.removeprefix("?"))
    if scheme in ("gs", "gcs") and "retry_limit_seconds" not in options:
        query += f"{'&' if query else '?'}retry_limit_seconds={_GCS_RETRY_SECONDS}"
    if scheme.startswith("abfs") and "@" in root:  # or Arrow would drop the container
        root = root.replace(".blob.core.windows.net", ".dfs.core.windows.net")
    filesystem, path = fs.FileSystem.from_uri(f"{root}/{query}")
    # No address can set these, so the file system is made again from its own arguments.
    if scheme == "s3" and not options.keys() & {"tls_ca_dir_path", "tls_verify_certificates"}:
        filesystem = fs.S3FileSystem(**_arguments(filesystem) | _S3_SECONDS)
    names_credentials = options.keys() & {"credential_kind", "client_id"}
    if scheme.startswith("abfs") and not names_credentials and (secret := _azure_secret()):
        filesystem = _AzureWithSecret(**_arguments(filesystem) | secret)
        filesystem.address = root, query
    return filesystem, path.rstrip("/")


def _azure_secret() -> dict[str, str]:
    """The key or token in the variables of Azure's command line, which Arrow does not read."""
    if key := os.environ.get("AZURE_STORAGE_KEY"):
        return {"account_key": key}
    if token := os.environ.get("AZURE_STORAGE_SAS_TOKEN"):
        return {"sas_token": f"?{token.removeprefix('?')}"}  # Arrow appends it to a URL as it is
    return {}


class _AzureWithSecret(fs.AzureFileSystem):
    """A file system pickled as its address, since Ray Tune saves it among its results."""

    address: tuple[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, self.address


def _reopen(root: str, query: str) -> fs.FileSystem:
    return open_filesystem(root, query)[0]


def _arguments(filesystem: fs.FileSystem) -> dict[str, Any]:
    _, (arguments,) = filesystem.__reduce__()
    return dict(arguments)
