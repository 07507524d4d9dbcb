"""The sources of rows under the noisy model, by expectation propagation."""
