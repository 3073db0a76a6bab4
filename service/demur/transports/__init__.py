"""The ways in: each turns a transport's requests into calls of the data plane or the pipeline."""
