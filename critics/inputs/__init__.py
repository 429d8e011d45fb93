"""Whatever users pass to a critic, as `Samples`."""
