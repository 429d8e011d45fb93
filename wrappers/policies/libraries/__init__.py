"""The policies of other libraries: torch, TorchRL and Stable-Baselines3."""
