"""The rules, as pure functions: no I/O, no asyncio, no clock."""
