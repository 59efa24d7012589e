"""Defines the input of an evaluation: prompts, protocol versions and participant traits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from jitai.core.errors import InputError
from jitai.protocol import Protocol
from jitai.tables.error_messages import build_cell_error, prefix_errors
from jitai.tables.items import parse_item_columns
from jitai.tables.plain import PlainTable
from jitai.tables.reader import read_file, read_table

PARTICIPANT_COLUMN_ALIASES = dict.fromkeys(
    ("code", "participant_code", "participant_id"), "participant"
)


@dataclass(frozen=True)
class EvaluationCohort:
    """The data on which models are evaluated.

    `versions` holds the protocol versions that produced the table's rows, where known. `traits` is
    indexed by participant. `ineligible_participants` are outside the outcome's groups.
    """

    table: PlainTable
    protocol: Protocol | None = None
    versions: Mapping[str, Protocol] = field(default_factory=dict)
    traits: pd.DataFrame = field(default_factory=pd.DataFrame)
    ineligible_participants: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def participants(self) -> list[str]:
        return sorted({prompt.participant for prompt in self.table.prompts})

    def with_traits(self, path: Path) -> Self:
        """Return a copy that also has the traits in the file at `path`."""
        traits = _read_traits(path)
        missing_codes = [code for code in self.participants if code not in traits.index]
        if missing_codes == self.participants:
            raise InputError(
                f"{path}: none of its participants is in {self.table.source}, "
                f"whose codes look like {missing_codes[0]!r}."
            )
        warnings = [f"{path} has no row for {', '.join(missing_codes)}."] if missing_codes else []
        joined_traits = self.traits.join(traits, how="outer", suffixes=("", "_from_file"))
        return replace(self, traits=joined_traits, warnings=(*self.warnings, *warnings))


def parse_traits(cells: pd.DataFrame) -> pd.DataFrame:
    """Parse cells into numbers or text, indexed by participant, with NaN for missing values."""
    traits = parse_item_columns(cells.drop(columns="participant"))
    return traits.where(traits != "").set_axis(cells["participant"].tolist())


def _read_traits(path: Path) -> pd.DataFrame:
    cells = read_table(read_file(path), str(path), ["participant"], PARTICIPANT_COLUMN_ALIASES)
    codes = cells["participant"]
    with prefix_errors(str(path)):
        for code in codes[codes.duplicated()]:
            raise build_cell_error(
                codes, code, "is in several rows. Keep one for each participant."
            )
        return parse_traits(cells)
