"""Every name that a release made public still exists. New names may be added freely.

`released/surface-0.2.0.txt` was recorded from commit c794c49, and is never edited.
"""

from tests.support.paths import RELEASED_DIRECTORY
from tests.support.public_surface import list_public_surface

SNAPSHOT_PATH = RELEASED_DIRECTORY / "surface-0.2.0.txt"


def test_every_released_name_still_exists(tmp_path):
    released_names = set(SNAPSHOT_PATH.read_text(encoding="utf-8").splitlines())
    assert sorted(released_names - set(list_public_surface(tmp_path))) == []
