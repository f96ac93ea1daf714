"""Routes parse a request, call one function, and reply."""
