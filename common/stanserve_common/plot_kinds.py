"""The kinds of plot, apart from the code that draws them, so that the command starts without loading that."""

from typing import Literal

Kind = Literal["trace", "density", "rank", "pairs", "forest", "ppc", "residuals", "effect", "coefficients", "groups"]
