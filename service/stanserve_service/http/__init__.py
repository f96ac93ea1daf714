"""What all routes stand on: taking bodies in, sending replies, waiting, and bounds on each."""
