"""Prepares `generate` and `evaluate`, so that new rows are treated as the fit treated its own.

`basis` chooses a request's program and data. `summaries` holds or refuses what the program computes across rows: it
reads the program with `syntax`, follows it with `tracing` by the rules in `dependence`, and rewrites it with `holding`.
`fixed_rows` tells an origin, such as `t[1]`, from a series' own first value.
`observations` uses the same trace to tell which data an evaluation was of.
"""
