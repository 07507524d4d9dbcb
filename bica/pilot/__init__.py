"""What is worked out from the data before sampling: the choice of model, and starts."""
