"""Linear operators: difference matrices for users, and the designs that terms are built on."""

from hdcvx.operators.block import Block, make_blocks
from hdcvx.operators.builders import chain, difference, grid, incidence

__all__ = ["Block", "chain", "difference", "grid", "incidence", "make_blocks"]
