"""Games for several players, in PettingZoo's two forms."""
