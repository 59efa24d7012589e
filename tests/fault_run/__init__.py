"""`make faults`: fault injection into real processes, followed by checks of the invariants."""
