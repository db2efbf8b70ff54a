"""Windows: one engine for debounce, aggregation and every other grouping.

A key says which messages belong together, a kind says where one window ends and the next begins, a trigger says when
to emit, and a reducer says what. Arrival (`arrive.py`) only queues a member and moves the key's wake time. The timer
(`fire.py`) sorts the queue, cuts it into windows and reduces them, so the order of arrival does not matter.
"""
