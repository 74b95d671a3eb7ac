"""Standalone fronts. They translate arguments, and leave the maths to the policies."""
