"""Reads programs with stanc, and keeps those that have names or have been submitted."""
