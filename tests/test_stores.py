"""One contract for a disk, S3, GCS and Azure."""

import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import optuna
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from filelock import Timeout

import tabray
from tabray import InputError, storage
from tabray.pipeline import run_folder
from tabray.pipeline.run_folder import open_run_folder
from tabray.storage import copy_file, entries, fetched, find, locate, move, remove_tree, share_file
from tabray.storage.lease import Lease
from tabray.table.files import find_files
from tabray.table.pictures import looks_like_pictures
from tabray.table.shards import Sharded, memory_shard
from tabray.table.source import open_table
from tabray.tuning.journal import open_journal
from tests import tables
from tests.command_line import run_tabray
from tests.s3 import BUCKET, s3_server
from tests.stores import AZURE_KEY, azure_server, gcs_server, read_only_token

REMOTE = pytest.mark.parametrize("bucket", ["s3", "gcs", "azure"], indirect=True)
ONLY_S3 = pytest.mark.parametrize("bucket", ["s3"], indirect=True)
SETS = [*tables.QUICK, "catboost.max_trees=10"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory, request):
    """Each is started when it is first wanted."""
    started = {"disk": tmp_path_factory.mktemp("disk"), "s3": locate(BUCKET)}

    def bucket(name):
        if name not in started:
            server = {"gcs": gcs_server, "azure": azure_server}[name]()
            started[name] = server.__enter__()
            request.addfinalizer(lambda: server.__exit__(None, None, None))
        return started[name]

    with s3_server(tmp_path_factory.mktemp("cache")):
        yield bucket


@pytest.fixture(params=["disk", "s3", "gcs", "azure"])
def bucket(request, servers):
    return servers(request.param)


@pytest.fixture
def root(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "_LEASE_SECONDS", 0.5)
    return bucket / tmp_path.name


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def upload(folder, target):
    put(target, {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*.*")})


def rows(location):
    table = open_table(str(location), [])
    return pa.concat_tables(batch for piece in table.pieces for batch in piece.read()).to_pydict()


def finish(folder, content):
    put(folder.work, dict.fromkeys(["model/model.json", "best.yaml", "result.json"], content))


def test_files_and_folders(root):
    put(root, {"one/x.gz": b"1", "one/deep/y": b"222", "two/x.gz": b"", "one-more": b"4"})
    assert {entry.name for entry in root.iterdir()} == {"one", "two", "one-more"}
    assert find(root, "*/x.gz") == {root / "one" / "x.gz", root / "two" / "x.gz"}
    assert find(root, "*/deep") == {root / "one" / "deep"}
    move(root / "one", root / "three")
    remove_tree(root / "two")
    remove_tree(root / "none")
    assert {entry.name for entry in root.iterdir()} == {"three", "one-more"}
    assert fetched(root / "three" / "deep" / "y").read_bytes() == b"222"
    with pytest.raises(FileNotFoundError):
        (root / "none").read_bytes()


def test_a_table_in_folders_is_read_whole(root):
    put(root, {f"day={d}/part {n}.csv": b"x,y\n%d,0\n" % n for d, n in [(1, 1), (2, 2)]})
    put(root, {"day=2/part 3.csv": b"x,y\n3,0\n", "_SUCCESS": b""})
    assert rows(root) == {"x": ["1", "2", "3"], "y": ["0"] * 3, "day": ["1", "2", "2"]}
    assert rows(root / "day=*" / "part ?.csv") == rows(root)
    assert rows(root / "**" / "*3.csv")["x"] == ["3"]
    with pytest.raises(InputError, match=r'does not exist\. Did you mean "day='):
        rows(root / "dai=1")


def test_pictures_are_found_beside_their_table(root):
    put(root, {"a%20b/t.csv": b"x\n1\n", "a%20b/cat.png": b"1"})
    (file,) = find_files(str(root / "a%20b"))
    assert looks_like_pictures(pa.array(["cat.png"]), file.folders)
    assert not looks_like_pictures(pa.array(["dog.png"]), file.folders)


def test_a_delta_table_is_read_by_its_log(root, tmp_path):
    for values in ([1, 2], [3, 4]):
        table = pa.table({"x": values, "day": values})
        write_deltalake(tmp_path / "t", table, mode="overwrite", partition_by="day")
    DeltaTable(tmp_path / "t").create_checkpoint()
    write_deltalake(tmp_path / "t", pa.table({"x": [5], "day": [5]}), mode="append")
    upload(tmp_path / "t", root)
    put(root, {"_delta_log/_last_checkpoint": next(tmp_path.glob("t/*/_last*")).read_bytes()})
    assert rows(root) == {"x": [3, 4, 5], "day": ["3", "4", "5"]}
    assert rows(root / "day=*" / "*.parquet") == rows(root)
    with pytest.raises(InputError, match="has no rows there"):
        rows(root / "day=1")


@pytest.mark.parametrize("bucket", ["gcs", "azure"], indirect=True)
def test_a_run_is_fitted_kept_and_used_there(root, tmp_path):
    frame = tables.only(tables.shop(600), "bought")
    expected = tables.fit_frame(frame, tmp_path, "bought", sets=SETS, baseline=True)
    upload(tmp_path / "data", root / "data")
    data, out, scores = (str(root / name) for name in ("data", "run", "scores.parquet"))
    run = tabray.fit(data, target="bought", out=out, set=SETS, quiet=True)
    assert tables.findings(run.result) == tables.findings(expected)
    names = {entry.name for entry in locate(run.path).iterdir()}
    assert names == {"best.yaml", "model", "report.html", "result.json"}
    run_tabray("predict", out, data, out=scores)
    written = pd.read_parquet(fetched(locate(scores)))
    pd.testing.assert_frame_equal(written, tabray.load(tmp_path / "run").predict(frame), atol=1e-6)
    assert len(root.iterdir()) == 3


def test_shards_are_written_and_replaced(root):
    stored = Path(__file__).parent / "stored" / "format-1"
    frame, model = pd.read_parquet(stored / "rows.parquet"), tabray.load(stored / "run")
    halves = (memory_shard(pa.table(rows)) for rows in (frame[:9], frame[9:]))
    out = root / "scores"
    model.predict(Sharded(tuple(halves)), out=str(out))
    assert len(entries(out)) == 4
    with pytest.raises(InputError, match="pass --overwrite"):
        model.predict(frame, out=str(out))
    (file,) = model.predict(frame, out=str(out), overwrite=True)["file"]
    assert set(entries(root)) == {"scores"}
    assert set(entries(out)) == {"_SUCCESS", "_tabray.json", "part-00000.parquet"}
    pd.testing.assert_frame_equal(pd.read_parquet(fetched(locate(file))), model.predict(frame))


@REMOTE
def test_a_journal_is_reopened(root):
    for n_trials in (1, 2):
        journal = open_journal(root / "optuna.journal")
        study = optuna.create_study(storage=journal, study_name="network", load_if_exists=True)
        study.optimize(lambda trial: trial.suggest_int("dim", 1, 9), 1)
        assert len(study.trials) == n_trials
    assert root.iterdir() == [root / "optuna.journal"]


def test_a_run_that_finishes_while_another_command_waits_for_it_is_kept(root, monkeypatch):
    lock = run_folder._lock

    def lock_late(folder):
        monkeypatch.setattr(run_folder, "_lock", lock)
        with open_run_folder(str(root)) as other:
            finish(other, b"first")
        return lock(folder)

    monkeypatch.setattr(run_folder, "_lock", lock_late)
    with (
        pytest.raises(InputError, match="holds a finished run"),
        open_run_folder(str(root)) as folder,
    ):
        finish(folder, b"second")
    assert (root / "model" / "model.json").read_bytes() == b"first"
    assert {entry.name for entry in root.iterdir()} == {"model", "best.yaml", "result.json"}


@ONLY_S3
def test_of_two_that_find_the_lease_free_one_gets_it(root, monkeypatch):
    both, write = threading.Barrier(2), Lease._write

    def write_together(lease):
        both.wait()
        write(lease)
        both.wait()

    def take(_):
        try:
            with Lease(root / "lock", 1):
                both.wait()
                return True
        except Timeout:
            both.wait()
            return False

    monkeypatch.setattr(Lease, "_write", write_together)
    monkeypatch.setattr(Lease, "_renew", lambda lease: None)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(take, range(2))) == [False, True]


@REMOTE
def test_a_command_that_lost_its_lease_publishes_nothing(root, monkeypatch):
    monkeypatch.setattr(Lease, "_renew", lambda lease: None)  # as when it is suspended
    with pytest.raises(InputError, match="Another tabray"), open_run_folder(str(root)) as slow:
        with open_run_folder(str(root)) as other:
            finish(other, b"first")
        finish(slow, b"second")
    assert (root / "result.json").read_bytes() == b"first"


@ONLY_S3
def test_a_copy_may_be_silent_for_longer_than_arrow_would_wait(root, monkeypatch):
    from moto.s3.models import S3Backend

    copy = S3Backend.copy_object
    monkeypatch.setattr(S3Backend, "copy_object", lambda *a, **k: time.sleep(9) or copy(*a, **k))
    put(root, {"a": b"1"})
    copy_file(root / "a", root / "b")
    assert (root / "b").read_bytes() == b"1"


def test_a_copy_between_stores(servers, tmp_path):
    source, target = (servers(name) / tmp_path.name for name in ("s3", "gcs"))
    source.write_bytes(b"1")
    copy_file(source, target)
    assert target.read_bytes() == b"1"


@pytest.mark.parametrize(
    "address",
    [
        "abfss://box@account.dfs.core.windows.net/a/b",
        "abfss://box@account.blob.core.windows.net/a/b",
        "abfs://account.blob.core.windows.net/box/a/b",
        "abfs://account@box/a/b",
    ],
)
def test_azure_addresses_and_a_key_that_is_never_pickled(address, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_KEY", AZURE_KEY)
    location = locate(address)
    assert (str(location), location.path) == (address, "box/a/b")
    pickled = pickle.dumps((location, location.filesystem))
    assert AZURE_KEY.encode() not in pickled
    assert pickle.loads(pickled)[1].equals(location.filesystem)


@pytest.mark.parametrize("bucket", ["azure"], indirect=True)
def test_a_sas_token_from_the_environment_works_and_is_in_no_error(root, monkeypatch):
    put(root, {"t.csv": b"x,y\n1,2\n"})
    monkeypatch.delenv("AZURE_STORAGE_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", token := read_only_token())
    monkeypatch.setattr(storage, "_filesystem", storage._filesystem.__wrapped__)
    assert rows(root) == {"x": ["1"], "y": ["2"]}
    with pytest.raises(OSError, match=r"sig=\*\*\*") as raised:
        (root / "t.csv").write_bytes(b"")
    assert token.partition("sig=")[2][:20] not in str(raised.value)


def test_a_table_may_be_on_another_of_arrows_file_systems(tmp_path):
    put(tmp_path, {"t/a.csv": b"x,y\n1,2\n"})
    assert (
        rows(f"fsspec+file://{tmp_path}/t") == rows(tmp_path.as_uri()) == {"x": ["1"], "y": ["2"]}
    )


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def test_every_file_of_a_run_follows_the_umask(tmp_path):
    with umask(0o027):
        frame = tables.only(tables.shop(600), "bought")
        tables.fit_frame(frame, tmp_path, "bought", sets=SETS, baseline=True)
    modes = {(p.is_dir(), p.stat().st_mode & 0o777) for p in Path(tmp_path, "run").rglob("*")}
    assert modes == {(True, 0o750), (False, 0o640)}


def test_a_private_file_is_copied_and_not_linked(tmp_path):
    (tmp_path / "old").touch(0o600)
    with umask(0o022):
        share_file(tmp_path / "old", tmp_path / "new")
        share_file(tmp_path / "new", tmp_path / "link")
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == {"old": 0o600, "new": 0o644, "link": 0o644}
    assert (tmp_path / "link").samefile(tmp_path / "new")
