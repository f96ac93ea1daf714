"""Rows find their parts, and the columns that are only carried keep their meaning."""

from hypothesis import given, settings
from hypothesis import strategies as st

from stanserve_common.formulas.columns import Columns
from stanserve_common.tables.carried import carried_cells
from stanserve_modelling.regression.routing import routes

PARTS = {("007", "a"): None, ("8", "a"): None, ("8", "b"): "It failed."}
SHOPS = [(7, "007"), (7.0, "007"), (8, "8"), ("8", "8"), (9, "9"), (None, "")]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(SHOPS), st.sampled_from("abc")), max_size=20))
def test_every_row_has_one_route_and_it_is_its_own(rows):
    rows = [((8, "8"), "a"), *rows]
    table = Columns({"shop": [shop for (shop, _), _ in rows], "line": [line for _, line in rows]})
    found = routes(table, ["shop", "line"], PARTS)
    assert sorted(place for route in found for place in route.rows) == list(range(len(rows)))
    for route in found:
        assert route.rows == sorted(route.rows)
        assert {(rows[place][0][1], rows[place][1]) for place in route.rows} == {route.key}
        assert (route.refusal is None) == (route.key in [("007", "a"), ("8", "a")])


def test_a_second_spelling_beside_the_batchs_own_is_not_guessed_at():
    own, other = routes(Columns({"shop": ["007", "7"]}), ["shop"], {("007",): None})
    assert own.refusal is None and "like its '007'" in other.refusal


def test_a_carried_column_stays_text_unless_it_holds_plain_numbers():
    assert carried_cells(["-2", "1.5", None]) == [-2, 1.5, None]
    for cells in (["007", "8"], ["1", "x"], ["12345678901234567"], ["1e3"]):
        assert carried_cells(cells) == cells
