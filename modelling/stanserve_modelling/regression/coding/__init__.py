"""Codes a table as a regression's matrices, and new rows in the same way.

`frame` checks the table, `variables` evaluates the formula on it, and `design` makes the matrices.
"""
