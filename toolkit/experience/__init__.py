"""The episodes of an evaluation: what runs them, how many, and in which process."""
