import pytest

from tabray.cluster.errors import is_worth_retrying


@pytest.mark.parametrize(
    ("error", "is_retried"),
    [
        (ConnectionResetError(), True),
        (RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed by peer"), True),
        (OSError("AWS Error NETWORK_CONNECTION during PutObject operation"), True),
        (OSError("AWS Error ACCESS_DENIED during PutObject operation"), False),
        (PermissionError(13, "Permission denied"), False),
        (OSError(28, "No space left on device"), False),
        (ValueError("a bug"), False),
    ],
)
def test_only_what_may_pass_is_retried(error, is_retried):
    assert is_worth_retrying(error) == is_retried
