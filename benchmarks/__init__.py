"""Timings of rlctl beside other trainers. See README.md in this folder."""
