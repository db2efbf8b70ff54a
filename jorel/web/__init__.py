"""The replica's HTTP server: probes, metrics, the API and the page."""
