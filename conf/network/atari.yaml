encoder: atari
