"""Reading a config's YAML, and finding what is wrong with it before the schema sees it."""
