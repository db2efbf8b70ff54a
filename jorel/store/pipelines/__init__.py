"""Pipelines: who owns each, the routes of earlier configs, and their plugins' stored state."""
