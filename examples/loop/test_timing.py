from pathlib import Path

from controller import balance


def test_the_controller_keeps_its_budget(loop_timing):
    assert abs(balance(seconds=2)) < 0.01
    loop_timing.check(Path(__file__).with_name("budget.toml"))
