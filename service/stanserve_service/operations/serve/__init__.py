"""`stanserve serve`: the API, the workers and a private Redis under one supervisor."""
