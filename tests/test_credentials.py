"""No secret in an address is printed or saved."""

import traceback
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabray
from tabray import InputError
from tabray.credentials import holds_credentials, redacted
from tabray.features.pretrained import describe_unreadable, with_model
from tabray.storage import locate
from tabray.table.pictures import looks_like_pictures, open_picture
from tabray.table.schema import Column
from tests import tables
from tests.command_line import run_tabray

STORED = Path(__file__).parent / "stored" / "format-1"
RUN, ROWS = str(STORED / "run"), str(STORED / "rows.parquet")
SECRET = "hunter2"
WITH_SECRETS = [
    f"s3://key:{SECRET}@bucket/t.csv",
    f"S3://key:12/{SECRET}+x@bucket/t.csv",
    f"s3://key:{SECRET}%40bucket/t.csv",
    f"s3:/key:{SECRET}@bucket/t.csv",
    f"s3://{SECRET}@bucket/t.csv",
    f"s3://bucket/t.csv?region=x&secret_key={SECRET}",
    f"s3://bucket/t.csv?X-Amz-Signature={SECRET}",
    f"s3://bucket/t.csv?endpoint_override=me:{SECRET}@127.0.0.1:1",
    f"gs://{SECRET}@bucket/t.csv",
    f"gs://bucket/t.csv?access_token={SECRET}",
    f"abfss://box@account.dfs.core.windows.net/t.csv?sv=2022-11-02&sig={SECRET}%3D",
    f"abfss://box@account.dfs.core.windows.net/t.csv?client_id=a&client_secret={SECRET}",
    f"abfs://account:a/{SECRET}==@box/t.csv",
    f"https://{SECRET}@example.invalid/t.csv",
    f"fsspec+sftp://me:{SECRET}@example.invalid/t.csv",
    f"postgresql://example.invalid/db?password={SECRET}",
]


def assert_refused(action, message="must not hold credentials"):
    with pytest.raises(InputError, match=message) as raised:
        action()
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("address", WITH_SECRETS)
def test_a_secret_is_refused_and_hidden(address):
    assert_refused(lambda: locate(address, is_table=True))
    assert SECRET not in redacted(f'Cannot read "{address}": no.')


@settings(derandomize=True, max_examples=200)
@given(st.text("abXY019/+=%?#:@ ", min_size=1), st.sampled_from(["s3", "gs"]))
def test_a_secret_key_may_hold_any_character(secret, scheme):
    assert holds_credentials(f"{scheme}://key:{secret}@bucket/t.csv")


@pytest.mark.parametrize(
    "address",
    [
        "s3://bucket/mail=a@b.org/at=10:30/key=1/t.csv?region=eu-west-1",
        "s3://bucket/t?endpoint_override=http://127.0.0.1:9000&scheme=http",
        "s3://bucket/a%2520b/part-?.csv",
        "gs://anonymous@bucket/t.csv",
        "abfss://box@account.dfs.core.windows.net/a@b:c/t.csv?credential_kind=cli",
        "abfs://account@127.0.0.1:10000/box/a@b?enable_tls=false",
        "hdfs://me@host:8020/user/a@b",
        "/data/a:b@c/t.csv",
    ],
)
def test_other_addresses_stay_as_they_are(address):
    assert str(locate(address, is_table=True)) == redacted(address) == address


@pytest.mark.parametrize("role", ["data", "valid", "test", "out", "config", "space"])
def test_no_address_of_a_search_may_hold_one(role, tmp_path, capfd):
    tables.shop(50).to_csv(tmp_path / "t.csv", index=False)
    flags = {"data": tmp_path / "t.csv", "out": tmp_path / "run", role: WITH_SECRETS[0]}
    assert_refused(lambda: tabray.search(target="bought", **flags))
    assert SECRET not in "".join(capfd.readouterr())
    assert not (tmp_path / "run").exists()


def test_nor_may_those_of_other_commands(tmp_path):
    bad, out = WITH_SECRETS[0], tmp_path / "out.csv"
    for arguments in (
        ["predict", bad, ROWS, "--out", out],
        ["predict", RUN, bad, "--out", out],
        ["predict", RUN, ROWS, "--out", bad],
        ["predict", "--config", bad],
        ["evaluate", RUN, bad],
        ["update", RUN, bad, "--out", out],
        ["embeddings", RUN, "--column", "user", "--out", bad],
        ["dashboard", bad, "--port", 0],
    ):
        assert_refused(partial(run_tabray, *arguments))
    assert_refused(lambda: tabray.load(bad))
    assert_refused(lambda: tabray.load(RUN).predict(bad))
    assert_refused(lambda: with_model(Column("review", "text", ""), bad))
    assert list(tmp_path.iterdir()) == []


def test_a_broken_job_file_is_not_quoted(tmp_path):
    (tmp_path / "job.yaml").write_text(f"data: s3://{'K' * 50}:{SECRET}@bucket/t: x\n")
    assert_refused(lambda: tabray.fit(config=tmp_path / "job.yaml"), "line 1, column")


@pytest.mark.parametrize(
    "address",
    [f"s3://key:{SECRET}@bucket/a.png", f"abfss://box@a.dfs.core.windows.net/a.png?sig={SECRET}"],
)
def test_a_picture_with_a_secret_is_neither_opened_nor_kept_as_an_id(address):
    assert looks_like_pictures(pa.array([address]), ())
    assert open_picture(address) is None
    warning = describe_unreadable(Column("photo", "image", ""), pa.array([address]))
    assert SECRET not in warning
    assert "must not hold credentials" in warning


def test_a_token_before_a_hub_address_is_a_secret_and_a_revision_is_not():
    assert redacted("hf://hf_abc@datasets/a/b") == "hf://***@datasets/a/b"
    assert redacted("hf://datasets/a/b@main/x.csv") == "hf://datasets/a/b@main/x.csv"
