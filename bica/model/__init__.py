"""The model: its description, and each part's PyMC term beside its kernel."""
