"""The settings of each algorithm. They are kept apart from the policies, so that checking a config needs no torch.

The values here are the defaults of version 1 configs. An algorithm's file in `configs/defaults/` overrides them.
"""
