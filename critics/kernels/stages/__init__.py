"""What may happen to a message on its link, one file for each stage. `round.py` joins them."""
