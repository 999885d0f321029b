name: examples/extending/reinforce.py:Reinforce
lr: 3.0e-3
