"""stanserve: a REST sampling service for Stan."""
