"""Statistics as pure functions, with no Redis, HTTP, store or processes."""
