"""Missing cells under Gaussian stand-ins for the data."""
