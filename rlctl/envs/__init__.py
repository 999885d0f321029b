"""Steps any env behind one protocol. Nothing here imports torch, so workers start quickly."""
