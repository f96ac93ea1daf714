"""Codes a table as a regression's matrices, and new rows in the same way.

`frame` checks the table, `numbers` and `variables` evaluate the formula on it, and `design` makes the matrices, with
`smooths` for the curves. `record` is what the fit keeps of it all.
"""
