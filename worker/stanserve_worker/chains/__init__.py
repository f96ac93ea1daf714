"""What a model's processes are told, what they write, and the checkpoints of their chains."""
