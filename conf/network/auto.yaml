encoder: auto
