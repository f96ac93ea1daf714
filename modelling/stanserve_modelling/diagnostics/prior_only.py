"""The warning on a fit of the priors alone, which every job that comes of that fit carries too."""

from stanserve_common.jobs import Spec
from stanserve_common.problems import Notice
from stanserve_core.jobs import inputs
from stanserve_modelling.programs.data import Data

PRIOR_ONLY = Notice(
    code="prior_only",
    message="These results come from the priors alone, and ignore the outcome. Use them to check the priors, and not "
    "as estimates.",
)
HEADLINE = "PRIORS ONLY: these results ignore the outcome."


def is_prior_only(job: Spec) -> bool:
    return any(warning.code == PRIOR_ONLY.code for warning in job.warnings)


def inherited(fit: Spec, fitted: Data) -> list[Notice]:
    """Return the warning for a job that uses or extends this fit, if it is due."""
    # A formula's fit from an earlier release says so only in its input, where the table is too long to parse for this.
    is_due = is_prior_only(fit) or b'"prior_only":true,"coords":' in fitted.get(inputs.FORMULA, b"")
    return [PRIOR_ONLY] if is_due else []
