"""What Jor-El adds around the CEL interpreter. `jorel.core.expression` is the way in."""
