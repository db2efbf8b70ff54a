"""What each released format stored. A release's folder never changes, and every later Jor-El must open it."""
