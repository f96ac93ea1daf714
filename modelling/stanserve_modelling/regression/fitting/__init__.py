"""What Stan is given for a fit: the `program` of its shape, and the `data`, with the priors for each of the `slots`."""
