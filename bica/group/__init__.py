"""Many recordings, whose sources vary about a population's. docs/group.md gives the model."""
