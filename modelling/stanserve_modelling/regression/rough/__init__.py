"""A quick point estimate of one linear predictor, which gives its default priors and the units that it is sampled in.

A family names a `working` model that stands in for it. `reduction` shortens the `rows`, `pilot` fits them, and `scales`
finds the priors' widths from that fit. An error here can slow the sampler or loosen a prior, and nothing more.
"""
