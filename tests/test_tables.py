"""CSV files as people save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stanserve_core.problems import StanserveError
from stanserve_core.stan.analysis import analyse
from stanserve_core.stan.models import Source
from stanserve_core.tables.filling import Recipe, declared_sizes
from stanserve_service.library import Entry

CLEAN = {"J": 2, "y": [1.5, -2], "sigma": [1234.5, 4]}


@pytest.fixture(scope="module")
def fill(stan):
    def fill(content, model="hierarchical_normal", **recipe):
        recipe = Recipe(Entry(stan.catalog[model]).document(), **recipe)
        table = recipe.read(content if isinstance(content, bytes) else content.encode())
        groups = recipe.fill(table)
        return (groups if recipe.by else groups[""]), table.notes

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
        ("y,sigma\n1,2\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(fill, content, said):
    with pytest.raises(StanserveError, match=said):
        fill(content)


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


def test_sizes_are_read_from_declarations_of_any_style(stan):
    program = """functions { real f(data real x) { return x; } }
    data { int N; int K; // vector[K] y;
      array[N] int<lower=0, upper={1, 2}[K]> a, b; array[N] row_vector[K] c; vector[N + 1] d;
    #include ./more
    } transformed data { vector[K] e; }"""
    model = analyse(stan.confinement, Source(program=program, includes={"more": "matrix<lower=0>[ K,N ] y;"}))
    sizes = {"a": ["N"], "b": ["N"], "c": ["N", "K"], "d": ["N + 1"], "y": ["K", "N"]}
    assert declared_sizes(Entry(model).document()) == sizes
