"""A synthetic earlier study, and the options that import it."""

from tests.support.replay_cohort import make_replay_cohort

COLUMN_MAP_OPTIONS = ("--map", "craving=Urge", "--map", "units=drinks", "--map", "drank=drinks > 0")


def make_history_table(people=3, days=4):
    """Return a table with other column names, a clashing participant code and unsafe answers."""
    table = make_replay_cohort(people, days).rename(columns={"craving": "Urge"})
    drank = table.pop("drank")
    return table.assign(Urge=table["Urge"].clip(0, 100), drinks=5 * drank, unsafe=drank)
