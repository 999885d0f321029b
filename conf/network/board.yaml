encoder: board
