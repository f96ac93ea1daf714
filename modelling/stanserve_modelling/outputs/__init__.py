"""A job's outputs: their layout, their labels, and the reading of their draws."""
