"""Tasks given as tables, and their exact answers."""
