"""Reading tables and checking them before any estimator sees them."""
