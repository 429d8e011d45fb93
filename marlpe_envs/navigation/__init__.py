"""Cooperative navigation: mpe2's simple_spread, compiled."""
