encoder: mlp
