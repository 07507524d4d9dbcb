"""How far a fit can be trusted: convergence, and a verdict on each source."""
