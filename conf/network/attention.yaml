encoder: attention
