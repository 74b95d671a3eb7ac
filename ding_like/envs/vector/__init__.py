"""Gymnasium's vector envs, and others like them."""
