"""What calibration and evaluation both do with labelled rows: check, count and assess them."""
