"""From steps to a row for each episode, and from rows to intervals."""
