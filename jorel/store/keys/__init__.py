"""Keys: their rows, the members of their windows, and firing those windows."""
