encoder: examples/extending/pooled.py:pooled
