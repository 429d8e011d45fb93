"""A policy run in an environment, and the features of its steps."""
