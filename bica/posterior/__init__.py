"""What is computed from draws: alignment, diagnostics, sources and storage."""
