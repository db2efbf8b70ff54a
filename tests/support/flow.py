"""What Elixir's Flow emits for the numbers from 1 on one key, and then a flush, less its outputs for empty windows."""

TENS = [55, 155, 255, 355, 455, 555, 655, 755, 855, 955]
LAST_THREE = "{type: global, reducer: {plugin: 'examples.last_three:Sliding'}}"

# The window, how many numbers go in, and what comes out.
FLOW_TABLE = {
    "keep": (
        "{type: global, trigger-every: 10, reducer: {sum: data}, on-trigger: keep}",
        100,
        [55, 210, 465, 820, 1275, 1830, 2485, 3240, 4095, 5050, 5050],
    ),
    "reset": ("{type: global, trigger-every: 10, reducer: {sum: data}}", 100, TENS),
    "count": ("{type: count, size: 10, reducer: {sum: data}}", 100, TENS),
    "last-three": (LAST_THREE, 5, [[1], [1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5]]),
}
