from pathlib import Path

TESTS = Path(__file__).parents[1]
CHECKOUT = TESTS.parents[1]
FAKES = CHECKOUT / "build" / "tests"  # the fake driver, the fake NVRTC and the emulator
