"""From a request's body to queued work."""
