"""The code that is tuned for the processor. It calls the equations of `rules/`."""
