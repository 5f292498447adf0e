"""What each column is taken for, and how its cells are read in training and afterwards."""

import json
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tabray
from tabray import InputError
from tabray.commands.profile import profile
from tabray.config.job import make_job
from tabray.engine.local import LocalEngine
from tabray.features.fields import Fields
from tabray.features.pretrained import contents
from tabray.formats.records import as_stored, from_stored
from tabray.preprocess.read import read_and_split
from tabray.preprocess.sources import TableContext, open_sources
from tabray.table.csv import CsvOptions
from tabray.table.frames import as_arrow
from tabray.table.ids import hash_texts
from tabray.table.schema import Column, Target
from tabray.table.split import Part
from tests import tables

N = 600
RNG = np.random.default_rng(0)
COIN, NOISE = RNG.random(N) < 0.5, RNG.normal(size=N)
GAP = np.arange(N) % 10 == 0
TIMES = pd.Timestamp("2023-01-01 04:00") + pd.to_timedelta(
    24 * RNG.integers(400, size=N) + RNG.integers(20, size=N), "h"
)


def frame(**columns):
    return pd.DataFrame({"x": NOISE, "y": COIN.astype(int), **columns})


class Read:
    """A table as training reads it, with its fields as a model saves them."""

    def __init__(self, data, layout=None, test=None, **flags):
        given = {"data": data} | ({} if test is None else {"test": test})
        job = make_job({"target": "y", **flags}, in_memory=given)
        with tables.warned() as logged:
            table = read_and_split(TableContext(job, open_sources(job), LocalEngine()), layout)
        self.layout, self.block = table.layout, table.rows.block()
        (self.target,), saved = table.layout.targets, json.dumps(as_stored(table.layout.fields))
        self.fields = from_stored(Fields, json.loads(saved))
        self.kinds = {column.name: column.kind for column in self.fields.columns}
        self.warnings = "\n".join(table.layout.warnings)
        assert logged == list(table.layout.warnings)

    def values(self, name, cells):
        (column,) = (column for column in self.fields.columns if column.name == name)
        return column.read(pa.array(cells))

    def parse(self, data, **csv):
        fields = self.fields.spelled(CsvOptions(**csv))
        return fields.parse(pa.Table.from_pandas(data), (), {})


def advised(warning):
    """The flag that a warning ends with."""
    flag, value = shlex.split(warning.rpartition("pass --")[2].removesuffix("."))
    return {flag: value}


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Kolkata", "+02:00", "UTC"])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_time_keeps_its_hour_with_a_zone_or_without(zone, as_text):
    bare, zoned = TIMES, TIMES.tz_localize(zone)
    for trained, given in ((zoned, bare), (bare, zoned)):
        read = Read(frame(when=trained))
        found = read.values("when", given.astype(str) if as_text else given)
        np.testing.assert_array_equal(found, read.values("when", trained))
    # Two zones are one instant.
    found = Read(frame(when=zoned)).values("when", zoned.tz_convert("Asia/Tokyo").astype(str))
    np.testing.assert_array_equal(found, [time.timestamp() for time in zoned])


def test_zones_that_cannot_be_known_are_named():
    zoned = TIMES.tz_localize("America/Los_Angeles")
    with pytest.raises(InputError, match=r'"when".*2023-05-01 10:00.*without a zone'):
        Read(frame(when=zoned.astype(str))).values("when", ["2023-05-01 10:00"])
    fixed = Read(frame(when=TIMES.tz_localize("-03:30").astype(str)))
    assert np.ptp(fixed.values("when", ["2023-05-01 10:00", "2023-05-01T13:30Z"])) == 0
    assert (
        "Only some"
        in Read(frame(when=np.where(GAP, zoned.astype(str), TIMES.astype(str)))).warnings
    )
    assert "have a zone" in Read(frame(when=TIMES), test=frame(when=zoned)).warnings
    assert not Read(frame(when=TIMES), test=frame(when=TIMES.tz_localize("UTC"))).warnings


@pytest.mark.parametrize(
    ("written", "zero"),
    [
        (" ${:,.2f} ", " $-   "),
        ("R$ {:,.2f}", "R$ -"),
        ("US${:,.2f}", "US$0"),
        ("{:.2f} €", "-   €"),
        ("CHF {:,.2f}", "CHF -"),
        ("{:.2f} kr", "0 kr"),
        ("USD{:,.2f}", "USD0.00"),
        (" $ ({:,.2f})", " $ -  "),
    ],
)
def test_amounts_are_numbers(written, zero):
    amounts = np.where(GAP, 0, np.exp(7 + NOISE).round(2))
    cells = [written.format(amount) if amount else zero for amount in amounts]
    read = Read(frame(cost=cells, y=cells))
    assert (read.kinds["cost"], read.target.task) == ("numeric", "regression")
    np.testing.assert_array_equal(read.block.targets[:, 0], amounts * (-1 if "(" in written else 1))


def test_codes_stay_ids_and_units_are_named():
    weights = [f"{value:.1f} kg" for value in 70 + 5 * NOISE]
    read = Read(frame(room=[f"RM{row % 40}" for row in range(N)], weight=weights, y=weights))
    assert read.kinds["room"] == "categorical" and "room" not in read.warnings
    assert read.warnings.count("without their unit") == 2


@pytest.mark.parametrize("marker", ["\\N", "NULL", "NA", "#N/A"])
@pytest.mark.parametrize("classes", [("no", "yes"), ("churned", "stayed")])
def test_a_null_marker_is_no_class(marker, classes):
    read = Read(frame(y=np.where(GAP, marker, np.take(classes, COIN))))
    assert (read.target.task, read.target.classes) == ("binary", classes)
    np.testing.assert_array_equal(read.block.targets[:, 0], np.where(GAP, np.nan, COIN))
    assert marker in read.warnings


@pytest.mark.parametrize("classes", [("APAC", "EU", "NA"), ("Mild", "None", "Severe")])
def test_a_marker_that_may_be_a_class_stays_until_it_is_declared(classes):
    data = frame(y=np.resize(classes, N))
    read = Read(data)
    assert read.target.classes == classes
    assert Read(data, **advised(read.warnings)).target.task == "binary"


@pytest.mark.parametrize("marker", ["0000-00-00", "0000-00-00 00:00:00", "infinity", "-infinity"])
def test_a_database_s_missing_date_is_a_gap(marker):
    cells = np.where(GAP, marker, TIMES.astype(str))
    np.testing.assert_array_equal(np.isnan(Read(frame(when=cells)).values("when", cells)), GAP)


@pytest.mark.parametrize(("cells", "kind"), [(NOISE, "numeric"), (TIMES, "time")])
def test_another_marker_is_named_with_its_flag(cells, kind):
    data = frame(a=np.where(GAP, "not known", cells.astype(str)))
    assert Read(data, **advised(Read(data).warnings)).kinds["a"] == kind


def test_csv_flags_stay_with_the_run(tmp_path):
    data = frame(x=np.where(GAP, -999, NOISE), shop=np.where(COIN, "?", '"a'), n=NOISE[::-1])
    data.to_csv(path := tmp_path / "data.csv", index=False, quoting=3)
    flags = {"quote": "none", "escape": "\\", "null": ["-999", "?"]}
    options = {"baseline": False, "engine": "local", "set": tables.QUICK, "quiet": True}
    run = tabray.fit(path, target="y", out=tmp_path / "run", **flags, **options)
    again = make_job({}, f"{run.path}/best.yaml").csv
    assert again == CsvOptions(quote="none", escape="\\", null=("-999", "?"))
    model = tabray.load(run.path)
    emptied = data.assign(x=data["x"].mask(GAP), shop=data["shop"].mask(COIN))
    for rows in (slice(1), slice(N)):
        pd.testing.assert_frame_equal(model.predict(data[rows]), model.predict(emptied[rows]))


@pytest.mark.parametrize(
    ("usual", "rare"),
    [
        (("no", "yes"), ("No", "YES")),
        (("no", "Yes"), ("no", "yes")),
        (("0", "1"), ("false", "true")),
        (("false", "true"), ("0", "1.0")),
        (("N", "Y"), ("no", "yes")),
        (("ham", "spam"), ("Ham", "Spam")),
        (("-1", "1"), ("-1", "+1")),
    ],
)
def test_spellings_of_a_label_are_one_class(usual, rare):
    read = Read(frame(y=np.where(GAP, np.take(rare, COIN), np.take(usual, COIN))))
    assert (read.target.task, read.target.classes) == ("binary", usual)
    np.testing.assert_array_equal(read.block.targets[:, 0], COIN)
    assert f'as "{usual[1]}"' in read.warnings


def test_shards_of_integers_and_of_booleans_agree(tmp_path):
    data = frame(flag=GAP.astype(int))
    data[:300].to_parquet(tmp_path / "a.parquet")
    data[300:].astype({"y": bool, "flag": bool}).to_parquet(tmp_path / "b.parquet")
    read = Read(str(tmp_path))
    np.testing.assert_array_equal(read.block.targets[:, 0], COIN)
    assert len(np.unique(read.block.hashes)) == 2


def test_case_tells_classes_apart_in_an_alphabet_or_on_request():
    assert len(Read(frame(y=np.resize(list("aAbB"), N))).target.classes) == 4
    read = Read(frame(y=np.resize(["Co", "CO", "Fe"], N)), task="multiclass")
    assert len(read.target.classes) == 3 and '"CO", "Co"' in read.warnings


def test_test_rows_keep_their_labels_or_are_refused():
    data = frame(y=np.where(COIN, "yes", "no"))
    read = Read(data, test=frame(y=np.where(GAP, "Yes", "no")))
    np.testing.assert_array_equal(read.block.labelled(Part.TEST).targets[:, 0], GAP)
    for labels in (np.where(GAP, "won", "no"), np.where(GAP, data["y"], "won")):
        with pytest.raises(InputError, match=r'test rows.*"won".*"no", "yes"'):
            Read(data, test=frame(y=labels))
        with pytest.raises(InputError, match=r'training rows.*"won"'):  # as in an update
            Read(frame(y=labels), layout=Read(data).layout)
    few = Read(data, test=frame(y=np.where(GAP, "won", data["y"])))
    assert "60 rows" in few.warnings and '"won"' in few.warnings


@pytest.mark.parametrize(
    ("values", "time"),
    [(NOISE + 1.7e9, None), (NOISE / 1e6 - 50, None), (1.7e9 + np.arange(N) * 60_001, "a")],
)
def test_numbers_far_from_zero_keep_their_differences(values, time):
    read = Read(data := frame(a=values), time=time)
    for block in (read.block, read.parse(data)):
        np.testing.assert_array_equal(block.numbers[:, 0], NOISE.astype("f4"))
        found = block.numbers[:, 1].astype("f8")
        np.testing.assert_allclose(found - found[0], values - values[0], atol=np.ptp(values) / 1e7)


def test_a_time_in_epoch_seconds_is_split_and_learned_from(tmp_path):
    data = frame(a=NOISE + 1.7e9, t=1_700_000_000 + np.arange(N) // 10, y=NOISE > 0).drop(
        columns="x"
    )
    flags = {"time": "t", "test_from": "1700000050", "refit": True}
    result = tables.fit_frame(data, tmp_path, "y", sets=["training.epochs=12"], **flags)
    assert result["rows"]["test"] == 100 and "t" in result["columns"]
    assert (tabray.load(tmp_path / "run").predict(data)["y"] == data["y"]).mean() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_no_sample_decides_what_rare_cells_contradict(monkeypatch, seed):
    monkeypatch.setattr("tabray.preprocess.read.SAMPLE_ROWS", 300)
    rng = np.random.default_rng(seed)
    is_rare, noise = np.arange(n := 24_000) % 2000 == 7, rng.normal(size=n)
    data = pd.DataFrame(
        {
            "amount": np.where(is_rare, noise, np.nan),
            "written": np.where(is_rare, noise.astype(str), "NA"),
            "note": np.where(is_rare, "late", None),
            "flag": is_rare.astype(int),
            "seen": [["a", "b"] if rare else None for rare in is_rare],
            "code": np.where(is_rare, "x1", rng.integers(50, size=n).astype(str)),
            "area": np.where(is_rare, "01234", rng.integers(1200, 1250, n).astype(str)),
            "day": np.where(is_rare, "25/01/2024", rng.choice(["01/02/2024", "03/04/2024"], n)),
            "empty": None,
            "same": 1.5,
            "y": np.where(is_rare, abs(noise), 0),
        }
    )
    job = make_job({"target": "y", "seed": seed}, in_memory={"data": data})
    summary = profile(job)
    kinds = {column.name: column.kind for column in summary.profile.fields.columns}
    assert kinds == dict.fromkeys(("amount", "written", "flag"), "numeric") | {
        "note": "categorical",
        "seen": "history",
        "code": "categorical",
        "area": "categorical",
        "day": "time",
    }
    assert summary.profile.labels[0].task == "regression"
    assert summary.profile.distributions[0].n_distinct > 2


@pytest.mark.parametrize("neighbour", ["25/11/2024", "11/25/2024", "2024-11-25"])
def test_a_date_is_not_read_by_its_neighbours(neighbour):
    read = Read(frame(when=TIMES))
    assert read.values("when", [neighbour]) == pd.Timestamp("2024-11-25").timestamp()
    with pytest.raises(InputError, match=r"03/11/2024.*--date-format"):
        read.values("when", [neighbour, "03/11/2024"])
    given = read.parse(frame(when="03/11/2024"), date_format="%d/%m/%Y")
    np.testing.assert_array_equal(given.numbers, read.parse(frame(when="2024-11-03")).numbers)


def test_a_number_is_not_read_by_its_neighbours():
    read = Read(frame())
    assert read.values("x", ["1.500", "1,234.5", "true"]).tolist() == [1.5, 1234.5, 1]
    assert read.values("x", ["2,5", "1.234,5", "0.25"]).tolist() == [2.5, 1234.5, 0.25]
    for cells in (["1.500", "2,5"], ["1,500", "2,5"], ["1,500", "2.5"], ["1,500"]):
        with pytest.raises(InputError, match=f"{cells[0]}.*--decimal"):
            read.values("x", cells)
    assert read.parse(frame(x="1.500"), decimal=",").numbers[0, 0] == 1500


@pytest.mark.parametrize("n_rows", [1, N])
@pytest.mark.parametrize(
    ("dtype", "flags"), [(bool, {}), (str, {}), (int, {}), (int, {"categorical": "flag"})]
)
def test_booleans_and_their_digits_are_the_same(dtype, flags, n_rows):
    read = Read(frame(flag=GAP.astype(dtype)), **flags)
    for given in (
        GAP,
        GAP.astype(int),
        GAP.astype(float),
        GAP.astype(str),
        GAP.astype(int).astype(str),
    ):
        block = read.parse(frame(flag=given)[:n_rows])
        np.testing.assert_array_equal(block.hashes, read.block.hashes[:n_rows])
        np.testing.assert_array_equal(block.numbers, read.block.numbers[:n_rows])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["|".join(RNG.choice(list("abcdefgh"), 1 + row % 3)) for row in range(N)], "history"),
        ([";".join(RNG.choice(list("abcdefgh"), 3)) for _ in range(N)], "history"),
        (["|".join(RNG.normal(size=4).astype(str)) for _ in range(N)], "vector"),
    ],
)
def test_joined_cells_name_the_flag_that_splits_them(cells, kind):
    data = frame(**{"my tags": cells})
    read = Read(data, **advised(Read(data).warnings))
    assert (read.kinds["my tags"], read.warnings) == (kind, "")


def test_dates_in_digits_name_one_flag_that_reads_them_all():
    seconds = np.array([int(time.timestamp()) for time in TIMES])
    days = TIMES.strftime("%Y%m%d").astype(int)
    data = frame(s=seconds, ms=seconds * 1000, day=days, user_id=seconds)
    data["written"] = TIMES.strftime("%d/%m/%Y %H:%M")
    warnings = Read(data).layout.warnings
    assert [warning.split('"')[1] for warning in warnings] == ["s", "ms", "day"]
    read = Read(data, **advised(warnings[0]))
    assert (read.kinds["user_id"], read.kinds["x"], read.warnings) == ("categorical", "numeric", "")
    for name in ("s", "ms", "written", "day"):
        meant = seconds - seconds % 86400 * (name == "day")
        np.testing.assert_array_equal(read.values(name, data[name]), meant)
    again = read.parse(data, date_format=advised(warnings[0])["date-format"])
    np.testing.assert_array_equal(again.numbers, read.block.numbers)


def test_an_id_or_a_count_as_the_target_is_pointed_out():
    data = frame(anime_id=RNG.integers(300, size=N), y=RNG.poisson(0.7, N).clip(0, 4))
    assert "looks like an id" in Read(data, target="anime_id").warnings
    assert not Read(data, target="anime_id", task="regression").warnings
    read = Read(data, **advised(Read(data).warnings))
    assert (read.target.loss, read.warnings) == ("poisson", "")
    assert not Read(frame(y=np.arange(N) % 3)).warnings


@pytest.mark.parametrize("target", ["bought", "stars", "spent"])
def test_a_plain_table_gets_no_warning(target):
    data = tables.shop(N).assign(town=tables.spreadsheet(N)["town"])
    assert not Read(data, target=target).warnings


@pytest.mark.parametrize("dtype", [pa.timestamp("s"), pa.duration("s")])
def test_a_weight_that_python_cannot_hold_is_named(dtype):
    data = pa.table(frame()).append_column("w", pa.array(np.full(N, -(2**62))).cast(dtype))
    with pytest.raises(InputError, match=r'--weight column "w" has the value ".*-4611686018427'):
        Read(data, weight="w")


def test_a_far_time_without_the_zone_that_it_needs_is_named():
    written = TIMES.astype(str) + np.where(COIN, "+01:00", "+02:00")
    with pytest.raises(InputError, match="without a zone"):
        Read(frame(when=written)).values("when", pa.array([2**60]).cast(pa.timestamp("s")))


def test_a_pretrained_model_is_not_given_a_null_marker():
    column = Column("note", "text", "", nulls=("no note",))
    assert contents(column, pa.array(["no note", "late"]), ()).to_pylist() == [None, "late"]


@pytest.mark.parametrize("trained_with_gaps", [False, True])
def test_a_bin_is_one_id_beside_gaps_or_not(trained_with_gaps):
    def binned(has_gaps):
        return frame(band=pd.cut(pd.Series(NOISE).mask(GAP & has_gaps), [-9, 0, 1, 9]))

    read = Read(binned(trained_with_gaps))
    whole, gappy = (
        read.values("band", as_arrow(binned(gaps), None)["band"]) for gaps in (False, True)
    )
    np.testing.assert_array_equal(whole[~GAP], gappy[~GAP])
    assert (len(set(whole)), read.warnings) == (3, "")


def test_format_1_s_class_of_a_decimal_zero_is_still_found():
    labels = pa.array([0, 1]).cast(pa.decimal128(38, 10))
    assert Target("y", "binary", "", ("0E-10", "1")).read(labels).tolist() == [0, 1]


def test_accountants_negative_percentages_are_numbers():
    read = Read(frame(margin=[f"({-v:.1f}%)" if v < 0 else f"{v:.1f}%" for v in 10 * NOISE]))
    assert read.values("margin", ["(12.5%)", "25%", "3\N{MINUS SIGN}"]).tolist() == [
        -0.125,
        0.25,
        -3,
    ]


def test_the_warning_about_a_unit_shows_a_value_that_has_one():
    cells = [f"{value:.2f}{' CR' * (row % 2)}" for row, value in enumerate(100 + NOISE)]
    assert ' CR", which are read as ids' in Read(frame(balance=cells)).warnings


@pytest.mark.parametrize(
    "date_format",
    [
        "%b %Y",
        "%d%b%Y",
        "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M%S",
        "%a %b %d %H:%M:%S %Y",
        "%d/%b/%Y:%H:%M:%S %z",
    ],
)
def test_unusual_dates_name_the_flag_that_reads_them(date_format):
    data = frame(when=TIMES.tz_localize("UTC").strftime(date_format))
    read = Read(data, **advised(Read(data).warnings))
    meant = [time.timestamp() for time in pd.to_datetime(data["when"], format=date_format)]
    assert (read.values("when", data["when"]).tolist(), read.warnings) == (meant, "")


@pytest.mark.parametrize("n_rows", [2, N])
def test_a_decimal_zero_is_the_id_that_each_format_learned(n_rows):
    users = pa.array(np.arange(n_rows) % 2).cast(pa.decimal128(38, 10))
    (new,) = Read(frame(user_id=np.arange(N) % 9)).fields.ids
    for column, zero in ((new.column, "0"), (Column("user_id", "categorical", ""), "0E-10")):
        block = Fields.of([column], None).parse(pa.table({"user_id": users}), (), {})
        np.testing.assert_array_equal(block.hashes[:2, 0], hash_texts(pa.array([zero, "1"])))
