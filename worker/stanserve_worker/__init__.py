"""The RQ worker: builds models, runs chains, reads their output and publishes results."""
