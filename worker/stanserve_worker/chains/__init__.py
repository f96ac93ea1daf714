"""The processes that run a model, what they write, and the checkpoints of their chains."""
