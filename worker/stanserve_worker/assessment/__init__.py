"""Statistics of draws, and the verdict on them."""
