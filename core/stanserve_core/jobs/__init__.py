"""Job records and the one store that changes them."""
