"""Models in and out: the model file, merging, and exports."""
