"""What is made of a finished job: downloads, plots and comparisons."""
