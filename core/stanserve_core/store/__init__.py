"""The artifact store, which holds everything that is too large for Redis."""
