"""Tables, such as CSV files, as the data of a model."""
