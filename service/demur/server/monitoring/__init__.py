"""What Prometheus and the logs see."""
