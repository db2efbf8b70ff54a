"""Running and trying Jor-El on one machine."""
