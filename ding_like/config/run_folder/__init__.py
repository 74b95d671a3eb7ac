"""The folder of a run: choosing it, finding its files, and what a stored config means."""
