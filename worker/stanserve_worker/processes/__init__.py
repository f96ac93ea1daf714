"""Starts and drives the processes of a model's executable."""
