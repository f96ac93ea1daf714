"""Running and administering the service."""
