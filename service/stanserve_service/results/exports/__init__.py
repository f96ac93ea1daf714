"""Results in the formats that clients download."""
