"""DI-engine's entry functions and serial battle collector."""
