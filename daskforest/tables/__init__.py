"""Users' frames and arrays as numbers: names, vocabularies and labels."""
