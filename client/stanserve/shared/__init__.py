"""What the client and the server both use: the API's documents, its errors, and the reading of tables."""
