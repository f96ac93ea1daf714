"""All that is worked out from a formula's draws.

`linear` gives the family's parameters for any rows, `outcomes` turns those into expected and simulated outcomes and
their likelihood, and `outputs` lays these out as a job's variables.
"""
