"""Stan programs: their source, what stanc says about them, and the data that they take."""
