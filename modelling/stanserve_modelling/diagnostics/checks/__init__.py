"""Checks of a model against its data.

`replicated` holds some observations beside the model's replicates of them, `misfits` looks for differences between the
two, and `patterns` has the statistics of residuals that it uses.
"""
