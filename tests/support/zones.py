"""Days on which clocks change in every way that they do."""

from jorel.core.times import parse_instant

CHANGES = [
    (zone, parse_instant(f"{day}T00:00:00Z"))
    for zone, days in {
        "Europe/Berlin": ["2030-03-31", "2030-10-27"],
        "America/New_York": ["2030-03-10", "2030-11-03"],
        "America/Havana": ["2024-03-10", "2024-11-03"],  # midnight is skipped, and comes twice
        "America/Santiago": ["2024-04-07", "2024-09-08"],  # back to the day before
        "Australia/Lord_Howe": ["2024-04-06", "2024-10-05"],  # by half an hour
        "Antarctica/Troll": ["2024-03-31", "2024-10-27"],  # by two hours
        "Africa/Casablanca": ["2012-04-29"],
        "Asia/Amman": ["2021-10-29"],
        "Pacific/Apia": ["2011-12-30"],  # a whole day is skipped
        "Asia/Kathmandu": ["2030-01-01"],  # never, and 5h45m from UTC
    }.items()
    for day in days
]
