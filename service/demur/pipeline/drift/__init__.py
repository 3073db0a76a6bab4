"""The test for drift, valid at every moment: whether live rows are like the calibration rows."""
