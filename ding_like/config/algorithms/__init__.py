"""The settings of each algorithm. They stand apart from the policies, so that checking a config needs no torch."""
