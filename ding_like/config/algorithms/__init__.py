"""The settings of each algorithm. They stand apart from the policies, so that checking a config needs no torch.

The values here are those of version 1. An algorithm's file in `configs/defaults/` lies over them.
"""
