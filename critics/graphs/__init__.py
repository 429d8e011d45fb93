"""Graphs, their mixing weights, and which links are up in each round."""
