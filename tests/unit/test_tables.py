"""CSV files and workbooks as people save them."""

import csv
import datetime
import io
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stanserve_common.formulas.columns import read_columns
from stanserve_common.formulas.terms import parse
from stanserve_common.includes import expanded_code
from stanserve_common.models import ModelDocument, Type
from stanserve_common.problems import StanserveError
from stanserve_common.tables.filling import Recipe

CLEAN = {"J": 2, "y": [1.5, -2], "sigma": [1234.5, 4]}
SHIPPED = Path(__file__).parents[2] / "stan_models"
INPUTS = {
    "normal": {"n": ("int", 0), "x": ("real", 1)},
    "hierarchical_normal": {"J": ("int", 0), "y": ("real", 1), "sigma": ("real", 1), "mu_sd": ("real", 0)},
    "linear_regression": {"n": ("int", 0), "N": ("int", 0), "M": ("int", 0), "x": ("real", 2), "y": ("real", 2)},
}


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def archive(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        packed.writestr(name, content)
    return file.getvalue()


def declared(name):
    """A shipped model's document, with what stanc would say of its inputs."""
    program = (SHIPPED / name / "model.stan").read_text()
    inputs = {each: Type(type=kind, dimensions=dimensions) for each, (kind, dimensions) in INPUTS[name].items()}
    return ModelDocument.model_construct(
        name=name, program=program, includes={}, upgraded_program=None, inputs=inputs, defaults={}
    )


@pytest.fixture(scope="module")
def fill():
    def fill(content, model="hierarchical_normal", by=None, **recipe):
        recipe = Recipe(declared(model), by=[by] if by else [], **recipe)
        table = recipe.read(content if isinstance(content, bytes) else content.encode())
        groups = recipe.fill(table)
        return ({label: data for (label,), data in groups.items()} if by else groups[()]), table.notes

    return fill


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        ("y,sigma\n1.5,1234.5\n-2,4", 0),
        ("\ufeffy;sigma\r\n1,5;1234,5\r\n-2;4\r\n", 0),
        ("y\tsigma\r1.5\t1.2345E3\r\u22122\t4\r\r", 0),
        ('"","y","sigma",note\n"1", "1.5",1234.5,"a; b,\nc"\n"2",-2,4,\n,,,\n', 0),
        ('y,sigma\n"1,5","1234,5"\n-2,4\n', 0),
        ("Results for y, 2026\n\n y , sigma \n1.5,1234.5\n-2,4\n", 1),
        ("Y,SIGMA\n1.5,1234.5\n-2,4", 2),
        ("sep=;\ny;sigma;\n1.5;1234.5;\n;;\n\n-2;4;\n", 2),
        ("shop;y;sigma\r\nMünchen;1,5;1234,5\r\nKöln;-2;4\r\n".encode("cp1252"), 0),
        ("y\tsigma\r\n1,5\t1234,5\r\n-2\t4\r\n".encode("utf-16"), 0),
        ('"y" "sigma"\n"1" 1.5 1234.5\n"2" -2 4\n', 0),
        ('"y"\t"sigma"\n"a b"\t1.5\t1234.5\n"c"\t-2\t4\n', 0),
        ('"y" "sigma"\n1.5 1234.5\n-2 4\n', 0),
        ("  y  sigma\n1.5 1234.5\n -2      4\n", 0),
        pytest.param(workbook(data=[["y", "sigma"], [1.5, 1234.5, None, "remark"], [-2, 4]]), 0, id="workbook"),
        pytest.param(
            workbook(
                notes=[["From the lab"]], data=[["Title"], [], [None, "y", "sigma"], ["a", 1.5, 1234.5], ["b", -2, 4]]
            ),
            2,
            id="workbook with a title and a second sheet",
        ),
    ],
)
def test_any_ordinary_spelling_gives_the_same_data_and_says_what_it_skipped(fill, content, notes):
    data, said = fill(content)
    assert (data, len(said)) == (CLEAN, notes)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("y,sigma\n1,2\n,4\n", "Row 3, column y is empty"),
        ("y,sigma\n1,2\n3\n", "Row 3, column sigma is empty"),
        ("Title\ny,sigma\n1,NA\n", "Row 3, column sigma is empty"),
        ("y\n1\n\n2\n", "Row 3, column y is empty"),
        ("y\n1,5\n2,5\n", "decimal commas"),
        ("y,sigma\n1,2\nabout 3,2\n", "Row 3, column y holds 'about 3'"),
        ("school,y\na,1\nb,2\nTotal,3\n", "Row 4 is labelled 'Total'"),
        ('y,sigma\n2.5,"1,210.5"\n', "holds '1,210.5'"),
        ("y;sigma\n1.234,5;2\n", "thousands separators"),
        ("y;sigma\n1.234;2\n", "could be a decimal"),
        ('y,sigma\n"1,234",2\n', "could be a decimal"),
        ("y,y\n1,2\n", "more than one column y"),
        ("effect,error\n1,2\n", "No column is named like an input"),
        ('y,note\n1,"a\n2,b\n', "cannot be read"),
        ("y,sigma\n", "no rows"),
        ("y,mu_sd\n1,2\n3,4\n", "mu_sd is a single number"),
        ("", "is empty"),
        ("\ufeff\r\n", "is empty"),
        ("# Flips\nJ <- 2\ny <-\nc(0, 1)\n", "R's dump format"),
        ("y sigma\n1 1.5 2\n2 -2 4\n", "row.names = FALSE"),
        ("school,y\na,1.5\nb,2\n,3.5\n", "Row 4 has no label, and its y is the sum"),
        ("y;year\n1,3;2020\n2,4;2021\n3,4;2022\n7,0;\n", "Row 5 has no label"),
        ("school,y,sigma\na,1,2\nb,2,2\nc,3,2\nd,4,2\n,10,2\n", "Row 6 has no label"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", "old .xls"),
        pytest.param(workbook(), "workbook is empty", id="empty workbook"),
        pytest.param(workbook(a=[["y"], [datetime.date(2026, 1, 2)]]), "Column y holds dates", id="dates"),
        pytest.param(workbook(a=[["y"], ["=1+1"], [3]]), "Row 2, column y is empty", id="formula without a value"),
        pytest.param(workbook(a=[["y"], *[{"XFD": 1}] * 400]), "at most 5,000,000 cells", id="vast range"),
        pytest.param(archive("y.csv", "y\n1"), "not a readable .xlsx", id="zip"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(fill, content, said):
    with pytest.raises(StanserveError, match=said):
        fill(content)


def test_a_workbook_that_unpacks_to_too_much_is_refused_unread(fill):
    with pytest.raises(StanserveError, match="at most 100 MiB"):
        fill(archive("xl/sharedStrings.xml", bytes(101 * 2**20)))


@pytest.mark.parametrize(
    "content",
    [
        "school,y\na,1\nb,2\nc,3\n",
        "school,y\na,1\nb,2\n,4\n",
        "school,y\na,1\nb,0\n,1\n",
        "school,y,note\na,1,early\nb,2,late\nc,3,\n",
        "id,y,note\n1,1,early\n2,2,late\n3,3,\n",
        "school,y,sigma\na,1,1\nb,2,1\n,3,1\n",
        "y,\n1,\n2,\n3,\n",
    ],
)
def test_a_last_row_that_only_resembles_a_total_is_data(fill, content):
    assert fill(content)[0]["J"] == 3


@given(st.lists(st.floats(10, 1e6), min_size=2, max_size=30), st.integers(1, 3))
def test_a_total_is_found_however_the_cells_were_rounded(fill, values, decimals):
    rows = [f"school {n},{value:.{decimals}f}" for n, value in enumerate(values)]
    with pytest.raises(StanserveError, match="looks like a total"):
        fill("\n".join(["school,y", *rows, f",{sum(values):.{decimals}f}"]))


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["Café"]),
        ("cp1252", ["Genève", "Besançon"]),
        ("cp1252", ["España", "León"]),
        ("cp1252", ["São Paulo", "Düsseldorf"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp932", ["東京", "大阪"]),
        ("cp949", ["서울", "부산"]),
    ],
)
def test_labels_are_read_in_the_code_page_that_excel_saved(fill, encoding, labels):
    content = "shop,y\r\n" + "".join(f"{label},4.5\r\n" for label in labels)
    groups, (note,) = fill(content.encode(encoding), by="shop")
    assert list(groups) == labels and "give `encoding`" in note


def test_the_encoding_can_be_given(fill):
    groups, notes = fill("shop,y\nPlzeň,1\n".encode("cp1250"), by="shop", encoding="cp1250")
    assert (list(groups), notes) == (["Plzeň"], [])
    with pytest.raises(StanserveError, match="no encoding 'rot13'"):
        fill("y\n1\n", encoding="rot13")


@given(st.text(st.characters(categories=["Lo"], max_codepoint=0x900), min_size=1), st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_is_never_taken_for_a_code_page(fill, label, encoding):
    assert fill(f"shop,y\n{label},1\n".encode(encoding), by="shop") == fill(
        f"shop,y\n{label},1\n", by="shop", encoding="utf-8"
    )


def test_two_spellings_of_a_label_are_one_group_and_two_cases_are_refused(fill):
    recipe = {"by": "r\u00e9gion", "columns": {"y": ["dure\u0301e"]}}
    groups, _ = fill("re\u0301gion,dur\u00e9e\nCaf\u00e9,1\nCafe\u0301,2\n", **recipe)
    assert groups == {"Caf\u00e9": {"J": 2, "y": [1, 2]}}
    with pytest.raises(StanserveError, match=r"'north' \(row 2\) and 'North' \(row 3\)"):
        fill("shop,y\nnorth,1\nNorth,2\n", by="shop")


def test_the_decimal_mark_can_be_given(fill):
    assert fill("y;sigma\n1.234;2\n", decimal=".")[0]["y"] == [1.234]


@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.text('ab,;"\n', max_size=4)), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
)
def test_any_numbers_survive_a_spreadsheets_csv(fill, rows, dialect):
    text = io.StringIO()
    lines = [(repr(number).replace(".", dialect[1]), note) for number, note in rows]
    csv.writer(text, delimiter=dialect[0]).writerows([("y", "note"), *lines])
    assert fill(text.getvalue())[0] == {"J": len(rows), "y": [number for number, _ in rows]}


def test_matrices_and_their_sizes_are_filled_group_by_group(fill):
    recipe = {"columns": {"x": ["b", "a"]}, "given": {"lambda": 2}, "by": "shop"}
    groups, _ = fill("shop,a,b,y\n007,1,2,3\nB,4,5,6\n007,7,8,9\n", "linear_regression", **recipe)
    assert groups["007"] == {"n": 2, "N": 2, "M": 1, "x": [[2, 1], [8, 7]], "y": [[3], [9]], "lambda": 2}
    assert groups["B"]["n"] == 1


def test_only_real_includes_are_expanded_and_only_so_far():
    includes = {"f": "#include f #include f ", "g": "int N;"}
    program = 'print("#include f "); /* #include f */ // #include f\n{ #include <g> }'
    assert expanded_code(program, includes, 1000).split() == ["print(", ");", "{", "int", "N;", "}"]
    assert len(expanded_code("#include f", includes, 1000)) <= 1000


def test_a_workbooks_text_may_have_decimal_commas_beside_true_numbers():
    book = io.BytesIO()
    pd.DataFrame({"x": ["1,5", "2,25", 3.5], "y": [0.5, 1.125, 2]}).to_excel(book, index=False)
    assert read_columns(book.getvalue(), parse("y ~ x")).cells == {"y": [0.5, 1.125, 2], "x": [1.5, 2.25, 3.5]}


def test_only_a_whole_quoted_na_among_labels_is_a_label():
    text = 'y,x\n1,"NA"\n"NA",NA\n3,"say ""NA"""\n4,"N/A"\n'
    assert read_columns(text, parse("y ~ x")).cells == {"y": [1, None, 3, 4], "x": ["NA", None, 'say "NA"', "N/A"]}


def test_big5_is_read_as_windows_writes_it():
    names = ["台北市的商店", "高雄市的商店", "恒春鎮的商店裏", "價格€"]
    content = "".join(f"{cell},{n}\n" for n, cell in enumerate(names)).encode("cp950")
    assert read_columns(b"x,y\n" + content, parse("y ~ x")).cells["x"] == names
