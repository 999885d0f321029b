"""Many runs from one command, on Hydra's launchers and sweepers."""
