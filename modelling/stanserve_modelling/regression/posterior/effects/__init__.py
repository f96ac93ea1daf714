"""Average effects: how the expected outcome moves when a column is changed in every row of a table.

`changes` decides what each column is set to, `rows` averages the outcome over changed rows, and `averages` compares
those. Its `average_effects` does it all.
"""
