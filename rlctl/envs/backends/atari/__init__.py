"""All that is particular to Atari: ids, arguments, preprocessing, lives and clipped rewards."""
