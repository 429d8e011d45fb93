"""What the observations of a Stable-Baselines3 model went through in its training."""
