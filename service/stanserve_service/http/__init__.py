"""What all routes stand on: access, replies, waiting and the bounds on each, with webhooks and metrics."""
