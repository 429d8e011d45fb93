"""What environments, streams and critics share. Nothing here is imported by users."""
