"""Whose a request is, and what that account may use."""
