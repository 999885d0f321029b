# @package _global_
defaults: [atari, _self_]

steps: 1_000_000
env:
  id: ALE/Pong-v5
  kwargs: {repeat_action_probability: 0} # no sticky actions, as in most published scores
