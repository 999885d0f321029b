"""Steps any env behind one board of arrays. Nothing here imports torch."""
