"""Trees as bytes, in files and in stores. Workers use it, so it knows nothing of estimators."""
