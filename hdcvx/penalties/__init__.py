"""The functions that λ multiplies."""

from hdcvx.penalties.affine_set import AffineSet
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.box import Box
from hdcvx.penalties.changes import Changes
from hdcvx.penalties.changes import LassoSegments as LassoSegments
from hdcvx.penalties.concave import MCP, SCAD
from hdcvx.penalties.constrained_l1 import ConstrainedL1 as ConstrainedL1
from hdcvx.penalties.edge_l1 import EdgeL1
from hdcvx.penalties.fused import Fused
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.isotropic_tv import IsotropicTV
from hdcvx.penalties.l0 import L0
from hdcvx.penalties.l1 import L1, ElasticNet
from hdcvx.penalties.l1 import NoPenalty as NoPenalty
from hdcvx.penalties.l1_ball import L1Ball
from hdcvx.penalties.l2 import L2
from hdcvx.penalties.linear import Linear
from hdcvx.penalties.linf import LInf
from hdcvx.penalties.log_det import NegativeLogDet
from hdcvx.penalties.log_sum_exp import LogSumExp
from hdcvx.penalties.neighbor_l1 import NeighbourL1
from hdcvx.penalties.norm_ball import NormBall
from hdcvx.penalties.nuclear import NuclearNorm
from hdcvx.penalties.overlapping_groups import OverlappingGroups
from hdcvx.penalties.row_groups import RowGroups
from hdcvx.penalties.rows import RowNorms
from hdcvx.penalties.semidefinite import Semidefinite
from hdcvx.penalties.simplex import Simplex
from hdcvx.penalties.sorted_l1 import SortedL1
from hdcvx.penalties.squared_l2 import SquaredL2
from hdcvx.penalties.top_k import TopK
from hdcvx.penalties.trace import Trace

__all__ = [
    "L0",
    "L1",
    "L2",
    "MCP",
    "SCAD",
    "AffineSet",
    "Box",
    "Changes",
    "EdgeL1",
    "ElasticNet",
    "Fused",
    "GroupNorms",
    "IsotropicTV",
    "L1Ball",
    "LInf",
    "Linear",
    "LogSumExp",
    "NegativeLogDet",
    "NeighbourL1",
    "NormBall",
    "NuclearNorm",
    "OverlappingGroups",
    "Penalty",
    "RowGroups",
    "RowNorms",
    "Semidefinite",
    "Simplex",
    "SortedL1",
    "SquaredL2",
    "TopK",
    "Trace",
]
