"""What a fit keeps of how its table was coded."""

from pydantic import BaseModel

from stanserve_modelling.regression.coding.bases import Polynomials, Splines
from stanserve_modelling.regression.coding.collinearity import Alias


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
