encoder: simple_cnn
