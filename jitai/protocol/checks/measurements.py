"""Validation rules for measurements from wearables and other apps."""

from jitai.protocol.document import DocumentNode


def check_measurements(root: DocumentNode) -> None:
    """Check that each measurement's `min` is below its `max`."""
    for measurement in root["measurements"].entries.values():
        low, high = measurement["min"].value, measurement["max"].value
        if low is not None and high is not None and low >= high:
            measurement["max"].report_problem(f"must be more than min, which is {low:g}")
