"""Says where among the Stan program's outputs each prior that the user set applies."""

from collections.abc import Iterable, Iterator

from stanserve_core.results.stated_priors import StatedPrior, StatedPriors
from stanserve_service.formulas.design import Design
from stanserve_service.formulas.priors import Prior, Priors, cor_labels, sd_labels


def stated_priors(design: Design, priors: Priors, typed: Iterable[str]) -> StatedPriors:
    """`typed` has the labels to which the request gave a prior."""
    given = set(map(_bare, typed))
    return StatedPriors(
        priors=[
            StatedPrior.model_validate(
                {"output": output, "start": start, "stop": start + len(labels)}
                | {"distribution": prior.kind, "arguments": prior.arguments}
            )
            for output, start, labels, prior in _places(design, priors)
            if not given.isdisjoint(map(_bare, labels))
        ]
    )


def _places(design: Design, priors: Priors) -> Iterator[tuple[str, int, list[str], Prior]]:
    """Yield each prior, after its output, its first column there, and the labels of the columns that share it."""
    for place, (label, prior) in enumerate(priors.coefficients.items()):
        yield "b", place, [label], prior
    sds = [label for block in design.blocks for label in sd_labels(block)]
    for label, prior in priors.positive.items():
        yield ("group_sd", sds.index(label), [label], prior) if label in sds else (label, 0, [label], prior)
    start = 0
    for labels, prior in zip(map(cor_labels, design.blocks), priors.correlations, strict=True):
        yield "partial_cor", start, labels, prior
        start += len(labels)


def _bare(label: str) -> str:
    return "".join(label.replace("`", "").split())
