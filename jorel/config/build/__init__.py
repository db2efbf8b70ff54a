"""Turning a checked config into the core's pipelines, routes and steps."""
