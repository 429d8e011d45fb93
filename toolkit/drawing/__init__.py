"""What all figures share. Import it only to draw, since matplotlib is slow to load."""
