"""Whatever users pass as a policy, behind one way of asking it."""
