"""What is stored about input: receipts, how far it has been read, and schedules' ticks."""
