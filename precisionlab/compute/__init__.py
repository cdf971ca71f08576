"""The public operations: each reads the settings, gets a plan, and runs it."""
