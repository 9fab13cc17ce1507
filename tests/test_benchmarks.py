import sys

from benchmarks.speed import cost_of


def test_a_commands_peak_is_its_own_and_not_the_benchmarks():
    ballast = b"x" * (200 << 20)
    small, large = (cost_of(sys.executable, "-c", f"b'x' * ({megabytes} << 20)") for megabytes in (1, 100))
    assert small.peak_megabytes < 50 < 100 < large.peak_megabytes < len(ballast) >> 20
