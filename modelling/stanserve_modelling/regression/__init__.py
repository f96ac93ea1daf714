"""Regressions from a formula and a table.

The formula and its family, one of the `families`, give a `shape`. `coding` turns the table into matrices, and `outcome`
reads its outcome. `rough` fits those quickly, which gives `fitting` its default priors, and `fitting` makes the Stan
program and its data. `preparing` joins these steps, and `stored` is what is kept. `posterior` works from the draws.
"""
