"""Turns a formula and a table into the data of the shipped program stan_models/formula.

`frame` checks the table, `variables` evaluates the formula on it, and `design` codes it as matrices. `reduction`
shortens those, and `pilot` fits them roughly, which gives the `default_priors` and the `approximation` in whose units
it is sampled. `preparing` joins those, for a fit, a prediction or a fold, and `stored` is what is kept of it.
"""
