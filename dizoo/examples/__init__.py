"""Entry scripts to copy from. Each takes overrides: `python -m dizoo.examples.ppo seed=1 runtime.resume=true`."""
