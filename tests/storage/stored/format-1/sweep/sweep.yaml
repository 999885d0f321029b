launcher:
  settings:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  environment: {}
is_search: false
signature: c0c233a76224599395e3bc561a2d9688523bcd3049be5773dba96f63c30fc7c8
