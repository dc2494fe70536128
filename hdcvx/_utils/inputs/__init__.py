"""Validation of what users pass in, done once, when a problem is built."""

from hdcvx._utils.inputs.arrays import (
    Array,
    as_array,
    as_count,
    as_flag,
    as_number,
    as_sparse,
    as_vector,
    as_weights,
    is_sparse,
    make_read_only,
    require_finite,
)
from hdcvx._utils.inputs.encoding import encode_design
from hdcvx._utils.inputs.frames import get_column_labels, get_row_labels
from hdcvx._utils.inputs.prediction import multiply_new_rows
from hdcvx._utils.inputs.tables import align_columns, align_rows, match_columns

__all__ = [
    "Array",
    "align_columns",
    "align_rows",
    "as_array",
    "as_count",
    "as_flag",
    "as_number",
    "as_sparse",
    "as_vector",
    "as_weights",
    "encode_design",
    "get_column_labels",
    "get_row_labels",
    "is_sparse",
    "make_read_only",
    "match_columns",
    "multiply_new_rows",
    "require_finite",
]
