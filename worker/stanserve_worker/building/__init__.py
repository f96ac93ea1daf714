"""Turns a Stan program into an executable, and keeps those that have been built."""
