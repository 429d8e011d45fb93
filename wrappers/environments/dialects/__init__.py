"""Environments in the forms of other libraries, as those of PettingZoo and Gymnasium."""
