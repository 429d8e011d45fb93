"""Whatever users pass as an environment, behind one way of stepping it."""
