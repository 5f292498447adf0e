"""An S3 server on loopback, which Arrow and boto3 find through the environment."""

from contextlib import contextmanager

import pytest

BUCKET = "s3://my-bucket"


@contextmanager
def s3_server(cache):
    """Gives the environment that another process needs. Downloads are kept in `cache`."""
    import logging

    import boto3
    from moto.server import ThreadedMotoServer

    from tabray import storage

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "XDG_CACHE_HOME": str(cache),
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            storage._filesystem.cache_clear()
            boto3.Session().client("s3").create_bucket(Bucket=BUCKET.removeprefix("s3://"))
            yield environment
    finally:
        server.stop()


def upload(folder, address):
    from tabray.storage import copy_file, locate

    for file in folder.iterdir():
        copy_file(file, locate(address) / file.name)
    return address
