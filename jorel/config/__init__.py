"""The config file: its schema, how it is read, and how it becomes a pipeline."""

from jorel.config.load import Config, load_config, parse_config

__all__ = ["Config", "load_config", "parse_config"]
