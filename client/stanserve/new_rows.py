"""Matches a table of new rows to a fit's inputs, so that no input keeps the old rows' values unnoticed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stanserve_common.problems import invalid_data, listed
from stanserve_common.tables.filling import Recipe
from stanserve_common.tables.sizes import declared_sizes
from stanserve_common.tables.table import Table, normal_text


@dataclass
class NewRows:
    """What one request for `generate` or `evaluate` knows about its fit."""

    # The columns that the fit's own table filled its inputs from. Empty if they are unknown.
    fitted_columns: Mapping[str, Sequence[str]]
    fitted_data: Callable[[], Mapping[str, Any]]
    method: str | None
    variables: Sequence[str] | None
    # Fields that the request needs because of how the table was read.
    request_fields: dict[str, Any] = field(default_factory=dict)

    def with_fitted_columns(self, recipe: Recipe) -> Recipe:
        """Add the fit's columns to those that the caller named."""
        sizes = declared_sizes(recipe.model)
        lengths = [sizes.get(name, [])[:1] for name in recipe.columns]
        # Columns named for inputs of another length, such as x_new[N_new], leave the fit's own rows in place.
        kept = {
            name: columns
            for name, columns in self.fitted_columns.items()
            if name in recipe.model.inputs
            and name not in recipe.given
            and (not lengths or sizes.get(name, [])[:1] in lengths)
        }
        return replace(recipe, columns=kept | dict(recipe.columns))

    def completed(self, recipe: Recipe, table: Table) -> Recipe:
        """Return a recipe that fills every input that has a value for each row, or refuse the table."""
        fitted = self.with_fitted_columns(recipe).columns
        found = {
            name: columns
            for name, columns in fitted.items()
            if name in recipe.columns or any(normal_text(column) in table.header for column in columns)
        }
        recipe = replace(recipe, columns=found)
        filled, sizes = recipe.sources(table), declared_sizes(recipe.model)
        lengths = {sizes[name][0] for name in filled if name in sizes and not sizes[name][0].isdigit()}
        by_row = [*fitted, *(name for name in sizes if sizes[name][0] in lengths)]
        lacking = [name for name in dict.fromkeys(by_row) if name not in filled and name not in recipe.given]
        if not lacking:
            return recipe
        predictions = [recipe.model.predicts.get(name) for name in lacking]
        if self.method != "generate" or None in predictions or not set(self.variables or ()) <= set(predictions):
            raise invalid_data(self._explain(lacking[0], recipe))
        self.request_fields["variables"] = self.variables or predictions
        zeros = {name: self._placeholder(name, sizes.get(name, [])[1:], len(table.rows)) for name in lacking}
        return replace(recipe, given={**recipe.given, **zeros})

    def _placeholder(self, outcome: str, row_sizes: Sequence[str], rows: int) -> list[Any]:
        if not row_sizes:
            return [0] * rows
        width = len(self.fitted_columns.get(outcome, ())) or self._size(row_sizes[0])
        return [[0] * width] * rows

    def _size(self, declared: str) -> int:
        if declared.isdigit():
            return int(declared)
        if (size := self.fitted_data().get(declared)) is None:
            raise invalid_data(f"The outcome's size, {declared}, is not an input. Give any valid outcome in `inputs=`.")
        return int(size)

    def _explain(self, name: str, recipe: Recipe) -> str:
        columns = self.fitted_columns.get(name)
        origin = f", which the fit took from {listed(columns)}" if columns else ""
        detail = (
            f"The new table has no column for the input {name}{origin}. Add it, name its columns with `columns=`, "
            "or give its values in `inputs=`."
        )
        if self.method != "generate":
            return detail
        if name in recipe.model.predicts:
            return f"{detail} Only {recipe.model.predicts[name]} can be generated without it."
        return (
            f"{detail} If it is the outcome, and the predictions do not use it, any valid values will do; or pass "
            "a `program=` that does not declare it."
        )
