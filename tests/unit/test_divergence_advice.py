"""The advice after divergences takes account of what the sampler has learned."""

from stanserve_common.summary import Dependence
from stanserve_modelling.diagnostics.divergences import Region

NECK = Region(name="tau[2]", column=9, side="below", edge=0.1, is_positive=True, reach=0.05, is_of_formula=False)


def test_non_centring_is_recommended_only_for_a_scale_that_was_not_learned():
    learned, other = ([Dependence(name="theta", locations=["mu"], scales=[scale])] for scale in ("tau", "sigma"))
    assert "non-centre them" in NECK.describe(other)
    assert "non-centre them" not in NECK.describe(learned) and "already rescales theta" in NECK.describe(learned)
