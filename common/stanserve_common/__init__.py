"""What the client and the server have in common: the API's documents, and the reading of tables and formulas."""
