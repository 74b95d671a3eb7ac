"""Off-policy evaluation: a policy's worth, estimated from logged data."""
