"""What rests on several evaluations: comparisons, cross-play, and tables over tasks."""
