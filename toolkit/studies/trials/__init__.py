"""Running one trial of a study, and storing it."""
