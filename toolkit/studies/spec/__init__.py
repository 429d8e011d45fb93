"""What a study file says, checked and resolved."""
