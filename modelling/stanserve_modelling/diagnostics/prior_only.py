"""The warning on a fit of the priors alone, which every job that comes of that fit carries too."""

from stanserve_common.jobs import Spec
from stanserve_common.problems import Notice

PRIOR_ONLY = Notice(
    code="prior_only",
    message="These results come from the priors alone, and ignore the outcome. Use them to check the priors, and not "
    "as estimates.",
)
HEADLINE = "PRIORS ONLY: these results ignore the outcome."


def is_prior_only(job: Spec) -> bool:
    return any(warning.code == PRIOR_ONLY.code for warning in job.warnings)
