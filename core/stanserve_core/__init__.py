"""What the API and the workers share: documents, stores, settings and the Stan toolchain."""
