"""CEL, and the JSON bodies that it reads and that steps change."""
