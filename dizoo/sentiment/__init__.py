"""Neutral openings of sentences, for the sentiment configs. A language model wrote their subjects and phrasings.

`prompts.txt` is for training. `held_out.txt` has 200 more, which share neither a subject nor a phrasing with those.
"""
