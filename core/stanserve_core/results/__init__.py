"""What a job produces: draws and summaries."""
