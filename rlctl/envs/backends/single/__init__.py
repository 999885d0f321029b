"""The back end for single envs, which it steps in this process and in workers."""
