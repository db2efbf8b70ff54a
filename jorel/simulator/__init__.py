"""The core in memory, on a virtual clock: the library, `jorel test` and `jorel try`."""
