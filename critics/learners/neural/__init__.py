"""`NeuralTD`. Only `ensemble.py` imports torch."""
