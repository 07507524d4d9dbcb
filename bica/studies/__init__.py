"""Test mixtures, scores and studies that compare estimators."""
