"""The load tool. Each message says what its run holds, so a receiver counts loss without meeting the publisher."""
