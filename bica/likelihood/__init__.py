"""The likelihoods that the sampler evaluates, with their gradients."""
