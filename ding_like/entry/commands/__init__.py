"""Each module lists its commands in `COMMANDS`, and leaves heavy imports until one of them runs."""
