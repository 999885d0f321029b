# @package _global_
defaults: [atari, _self_]

env:
  id: ALE/Breakout-v5
  kwargs: {repeat_action_probability: 0} # no sticky actions, as in most published scores
