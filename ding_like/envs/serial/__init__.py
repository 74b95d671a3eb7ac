"""Plain envs, stepped one after another in this process."""
