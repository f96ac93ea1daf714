"""What the analysis of a program needs of stanc, which the caller runs."""

from typing import Protocol

from stanserve_modelling.programs.models import Model, Source


class Stanc(Protocol):
    def analyse(self, source: Source) -> Model:
        """Return what a program declares, or raise the error that its author needs to see."""

    def syntax_tree(self, source: Source) -> str | None:
        """Return a program's tree with its types, as stanc prints it, or None if it cannot."""
