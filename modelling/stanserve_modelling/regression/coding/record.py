"""What a fit keeps of how its table was coded."""

import functools

from pydantic import BaseModel

from stanserve_modelling.regression.coding.bases import Polynomials, Splines
from stanserve_modelling.regression.coding.collinearity import Alias
from stanserve_modelling.regression.coding.levels import Groups, Spellings


class Coding(BaseModel):
    """What a fit learned of its table, by the text of each variable. New rows are coded with it."""

    levels: dict[str, list[str]] = {}
    scales: dict[str, tuple[float, float]] = {}  # For scale(): the mean and the standard deviation.
    groups: dict[str, list[tuple[str, ...]]] = {}
    aliases: dict[str, dict[str, Alias]] = {}  # For each set of terms, by label.
    centres: list[float] = []  # What is taken off each column of the fixed terms.
    dates: list[str] = []  # The columns that were taken as days.
    compared: dict[str, list[str]] = {}  # The labels of the columns that are compared with text.
    polynomials: dict[str, Polynomials] = {}
    splines: dict[str, Splines] = {}  # Of ns(), and of each curve of a smooth.

    def known_groups(self, name: str) -> Groups:
        if name not in self._groups:
            self._groups[name] = Groups(self.groups[name])
        return self._groups[name]

    def compared_labels(self, name: str) -> Spellings:
        if name not in self._compared:
            self._compared[name] = Spellings(self.compared.get(name, ()))
        return self._compared[name]

    # Indexes that are made when first needed, and not stored.

    @functools.cached_property
    def _groups(self) -> dict[str, Groups]:
        return {}

    @functools.cached_property
    def _compared(self) -> dict[str, Spellings]:
        return {}
