"""`stanserve backup` and `stanserve restore`."""
