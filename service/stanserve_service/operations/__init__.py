"""The operator's commands, which run and administer the service."""
