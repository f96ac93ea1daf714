"""A long table is held by Arrow, and must give what the same rules give cell by cell."""

import datetime
import decimal
import io
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stanserve_common.formulas.columns import Columns, read_columns
from stanserve_common.formulas.files import TableFile
from stanserve_common.formulas.terms import parse
from stanserve_common.problems import StanserveError
from stanserve_common.tables import blocks, cells, limits, reading
from stanserve_common.tables.packed import Packed
from stanserve_modelling import spreads
from stanserve_modelling.regression import kept_tables, parts, preparing, tables
from stanserve_modelling.regression.request import Regression
from stanserve_modelling.regression.rough import scales
from stanserve_modelling.regression.stored import Stored

GAPS = ["", "NA", '"NA"', "N/A", "#N/A", "NaN", " NA", '""']
ODD_NUMBERS = [" 7 ", "+2", ".5", "5.", "1E3", "\u22123", '"4"', "TRUE", "-0", "1e-400", "\xa08", "-nan", "inf"]
NO_NUMBERS = ["1_0", "0x10", "nan(1)", "1.5d0", "12 kg", "1e", "--1", "\u0661"]
LABELS = ["a", "b", "007", "Cafe\u0301", "Caf\u00e9 ", '"x, y; z"', '"say ""NA"""', '"two\nlines"', "\ufeffc", "\x1fd"]
IRREGULAR = ['5" pipe', ' "padded"', '"open', '"a"b']


def untidy_text(rng):
    delimiter, mark = rng.choice([",.", ";,", "\t.", "\t,", ";.", " ."])
    rate = rng.choice([0, 0.02, 0.2])

    def cell(usual, *odd):
        return rng.choice(rng.choices(odd, [20, 20, 1][: len(odd)])[0]) if rng.random() < rate else usual

    def line(row):
        y, x = (repr(rng.gauss(0, 10 ** rng.randint(-8, 8))).replace(".", mark) for _ in "yx")
        odd = [each.replace(".", mark) for each in ODD_NUMBERS]
        own = [cell(y, GAPS, odd, NO_NUMBERS), cell(rng.choice("uvw"), GAPS, LABELS, IRREGULAR), x]
        own += [cell(rng.choice(["TRUE", "false"]), GAPS), cell(str(row % 7), GAPS)]
        return cell(delimiter.join(own), ["", delimiter * 4], [delimiter.join(own[:3])], [delimiter.join(own * 2)])

    lines = [*rng.choice([[], [], ["Title", ""]]), delimiter.join("ygxbk"), *map(line, range(rng.randint(35, 90)))]
    lines += rng.choice([[], [""], ["", "", delimiter], [delimiter.join(["1", "Total", "2", "true", "3"])]])
    return rng.choice(["\n", "\r\n", "\r"]).join(lines).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def outcome(content):
    try:
        found = read_columns(content, parse("y ~ x + g + b + (1 | k)"))
    except StanserveError as error:
        return str(error), False
    return repr((found.as_lists(), list(found.rows), found.notes)), cells.is_packed(found.cells["y"])


def test_text_read_in_blocks_gives_the_same_cells_notes_and_errors(monkeypatch):
    packed = 0
    for seed in range(150):
        content = untidy_text(rng := random.Random(seed))
        expected, _ = outcome(content)
        with monkeypatch.context() as patch:
            patch.setattr(reading, "START_BYTES", 1)
            patch.setattr(blocks, "BLOCK_BYTES", rng.choice([60, 400, 10_000]))
            found, is_packed = outcome(content)
        # Of two faults in one file, either may be met first.
        assert found == expected or ("cannot be read" in expected and "cells, but the header" in found), seed
        packed += is_packed
    assert packed > 50


def test_a_code_page_is_told_from_labels_far_into_a_long_file():
    content = b"y,g\n" + b"1.25,plain\n" * 100_000 + "2,Genève\n3,Besançon\n".encode("cp1252")
    assert read_columns(content, parse("y ~ g")).cells["g"][-2:] == ["Genève", "Besançon"]


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), compression="zstd", row_group_size=2**16)
    return TableFile(file.getvalue, "parquet")


def test_parquets_types_give_the_cells_that_json_would():
    file = parquet(
        y=pa.array([1.5, float("nan")], pa.float32()),
        id=[2**60 + 1, None],
        g=pa.DictionaryArray.from_arrays([1, 0], ["low", "NA"], ordered=True),
        d=[datetime.date(2020, 3, 31), None],
        m=[decimal.Decimal("0.10"), decimal.Decimal("19.99")],
        b=[True, None],
        other=[[1], [2]],
    )
    formula = parse("y ~ g + d + m + b + (1 | id)")
    expected = {"y": [1.5, None], "id": [2**60 + 1, None], "g": ["NA", "low"], "d": ["2020-03-31", None]}
    assert file.columns(formula).cells == expected | {"m": [0.1, 19.99], "b": [True, None]}
    assert file.orders(formula) == {"g": ["low", "NA"]}
    with pytest.raises(StanserveError, match="Column other holds list"):
        file.columns(parse("y ~ other"))


def test_a_small_file_that_unpacks_to_too_much_is_refused(monkeypatch):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["x" * 2**20])
    with pytest.raises(StanserveError, match="unpack to 2 GiB"):
        parquet(y=repeated).columns(parse("y ~ 1"))
    monkeypatch.setattr(limits, "MOST_ROWS", 70_000)
    for file in (parquet(y=np.zeros(70_001)), TableFile(lambda: b"y\n" + b"1.25\n" * 70_001, "csv")):
        with pytest.raises(StanserveError, match="at most 70,000 rows"):
            file.columns(parse("y ~ 1"))


def gappy_table(seed, count=300):
    rng = random.Random(seed)
    makers = {
        "y": lambda: rng.gauss(0, 1),
        "x": lambda: rng.choice([-0.0, 0, 1, 2.5]),
        "b": lambda: rng.random() < 0.5,
        "g": lambda: rng.choice(["u", "v ", "v", "NA", "Cafe\u0301"]),
        "k": lambda: rng.randrange(9),
        "shop": lambda: rng.choice(["north", "south", "east"]),
    }
    return {name: [make() if rng.random() > 0.02 else None for _ in range(count)] for name, make in makers.items()}


def prepared(table, text="y ~ factor(x) + b + g + (1 | k:g)"):
    regression = Regression(formula=text, family="gaussian", priors={}, prior_only=False, coords={})
    fitting = (regression.checked()[1].family, {})
    given = kept_tables.lines(tables.check(table, parse(text), fitting, needs_outcome=True, drop_missing=True)[0])
    work = preparing.Work(lambda: None, lambda _: None)
    fit = preparing.code_fit(regression, columns := kept_tables.columns_in(given), drop_missing=True, work=work)
    split = parts.split(table, regression, ["shop"], 3, drop_missing=True)
    return (
        given,
        preparing.prepare_fit(*fit, columns).data,
        [(key, own.as_lists(), own.rows) for key, own in split.tables],
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_packed_table_gives_the_same_stan_data_and_parts_and_is_kept_once(monkeypatch, seed):
    _, expected, expected_parts = prepared(table := gappy_table(seed))
    monkeypatch.setattr(cells, "MOST_LISTED_CELLS", 0)
    given, found, found_parts = prepared(parquet(**table))
    assert found_parts == expected_parts
    assert {name: found[name] for name in expected} | {".formula": b""} == expected | {".formula": b""}
    assert ".table" not in found and len(found[".formula"]) < len(expected[".formula"]) / 3
    stored, listed = Stored.of(given | found), Stored.of(expected)
    assert Columns(stored.table).as_lists() == listed.table and stored.dropped == listed.dropped
    assert stored.has_table(table, drop_missing=True)
    assert np.array_equal(stored.code().linears[0].design.x, listed.code().linears[0].design.x)


def test_whole_numbers_are_kept_short_and_come_back_as_doubles(monkeypatch):
    columns = {
        "a": [1.0, None],
        "b": [-129.0, 2],
        "c": [2.0**31 - 1, 0],
        "d": [2.0**31, 0],
        "e": [1, 0.5],
        "id": [1, 2],
    }
    table = {name: Packed(pa.array(values * 100)) for name, values in columns.items()}
    plain = kept_tables.pack(table)
    monkeypatch.setattr(kept_tables, "_NARROWED_CELLS", 0)
    found = kept_tables.unpack(short := kept_tables.pack(table))
    assert len(short) < 0.8 * len(plain) and all(found[name].arrow.equals(table[name].arrow) for name in table)


@pytest.mark.parametrize("likeness", [1, 1e-2, 1e-4, 1e-9])
def test_a_tall_matrix_has_the_root_that_qr_gives_however_alike_its_columns(likeness):
    x = np.random.default_rng(1).normal(size=(50_000, 3)) * [1, likeness, 1e-30]
    x[:, 1] += x[:, 0]
    found, expected = spreads.root_of(x[:-2].__getitem__, len(x) - 2, 3, x[-2:]), np.linalg.qr(x, mode="r")
    assert np.abs(found.diagonal() / expected.diagonal()) == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_default_priors_do_not_depend_on_how_the_rows_are_divided(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    x, rare, k = (
        rng.lognormal(size=900) ** seed + rng.normal(size=900),
        rng.random(900) < 0.02,
        rng.integers(9, size=900),
    )
    table = {"y": (rng.logistic(size=900) < x - 2).tolist(), "x": x.tolist(), "rare": rare.tolist(), "k": k.tolist()}
    text = "y ~ x + rare" + " + (1 | k)" * (seed % 2)
    regression = Regression(formula=text, family="bernoulli", priors={}, prior_only=False, coords={})

    def widths():
        work = preparing.Work(lambda: None, lambda _: None)
        return preparing.code_fit(regression, table, drop_missing=False, work=work)[2].fits[0].scales.widths

    expected = widths()
    monkeypatch.setattr(spreads, "_CELLS_AT_ONCE", 200)
    monkeypatch.setattr(scales, "_BINS", 8)
    assert widths() == pytest.approx(expected, rel=1e-9)
