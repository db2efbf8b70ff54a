"""Connections, the tables and their migrations, and the stored form of values."""
