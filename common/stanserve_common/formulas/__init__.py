"""Regression formulas in R's and lme4's notation. A formula is parsed against a fixed grammar, and never run."""
