"""The outbox: its rows, the lanes that they wait in, and the leases under which they are published."""
