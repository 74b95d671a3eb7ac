"""What the commands do with configs and finished runs."""
