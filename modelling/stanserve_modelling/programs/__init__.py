"""What a Stan program declares, and the data that suits it."""
