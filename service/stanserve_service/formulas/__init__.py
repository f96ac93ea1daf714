"""Turns a formula and a table into the data of the shipped program stan_models/formula.

`frame` checks the table, and `design` codes it as matrices. `priors` scales the priors to it, `reduction` shortens it,
and `approximation` finds the units to sample in. `preparing` joins those, for a fit, a prediction or a fold.
"""
