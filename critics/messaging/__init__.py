"""The channel, which alone moves and counts messages."""
