"""Which code draws each kind of plot."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from stanserve_common.plot_kinds import Kind
from stanserve_modelling.diagnostics.prior_only import HEADLINE, is_prior_only
from stanserve_modelling.outputs.selection import names_in
from stanserve_service.results.plots import effects, figures, predictive, residuals, terms
from stanserve_service.results.plots.choice import choose
from stanserve_service.results.predictive_check import Subject


def picture(subject: Subject, kind: Kind, asked: Sequence[str], format: str) -> bytes:
    names, is_prior = [*filter(None, map(str.strip, names_in(asked)))], is_prior_only(subject.fit.job)

    def draw(figure: Figure) -> None:
        match kind:
            case "ppc":
                predictive.draw_check(figure, subject.replicated(names), is_prior=is_prior)
            case "residuals" if subject.formula:
                residuals.draw_residuals(figure, subject.replicated(), names)
            case "residuals":
                residuals.draw_residuals(figure, subject.replicated(names), [])
            case "effect":
                effects.draw_effects(figure, subject.regression("The plot of an effect"), names)
            case "coefficients":
                terms.draw_coefficients(figure, subject.regression("The plot of coefficients"), asked)
            case "groups":
                terms.draw_groups(figure, subject.regression("The plot of groups"), names)
            case _:
                figures.draw_columns(figure, kind, choose(subject.fit.draws, kind, asked))

    return figures.render(draw, format, HEADLINE if is_prior else None)
