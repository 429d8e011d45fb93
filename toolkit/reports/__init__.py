"""Results, as objects, text and figures."""
