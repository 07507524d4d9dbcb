"""Chains of the noisy model of independent rows."""
