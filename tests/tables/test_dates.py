import numpy as np
import pytest

from daskforest.tables.dates import PARTS, calendar_parts, parts_of_one

YEAR = 365.25 * 24 * 3600e6  # microseconds


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/London", "Pacific/Chatham", "-03:30"])
def test_a_time_has_the_same_parts_alone_as_in_a_column(zone):
    rng = np.random.default_rng(0)
    clocks_go_back = 1729990800e6 + 1800e6 * np.arange(-3, 4)  # in London, in 2024
    times = np.concatenate(
        [
            rng.uniform(-100, 100, 200) * YEAR,
            rng.uniform(-3000, 9000, 100) * YEAR,  # some are beyond Python's dates
            clocks_go_back,
            [0.0, -0.5, np.nan],
        ]
    )
    alone = np.array([parts_of_one(time, zone, PARTS) for time in times], np.float32)
    np.testing.assert_array_equal(alone.T, calendar_parts(times, zone, PARTS), strict=True)
