"""The loop of a `CustomTD`, and the compiling of its rules."""
