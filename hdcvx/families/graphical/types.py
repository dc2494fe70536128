"""The pairs of terms that the graphical families solve."""

from hdcvx.core.model import Model
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.losses.nodewise import Nodewise
from hdcvx.penalties import EdgeL1, NeighbourL1

type PrecisionModel = Model[GaussianLikelihood, EdgeL1]
type NodewiseModel = Model[Nodewise, NeighbourL1]
type GraphData = GaussianLikelihood | Nodewise
type GraphPenalty = EdgeL1 | NeighbourL1
