"""The families. Each owns its factories, solvers, kernels, certificate, solution and plots."""

from hdcvx.core.registry import register_families
from hdcvx.families.completion.composed import ComposedCompletionFamily
from hdcvx.families.completion.effects import EffectsFamily
from hdcvx.families.completion.family import CompletionFamily
from hdcvx.families.from_cvxpy.family import CvxpyFamily
from hdcvx.families.functional.family import FunctionalFamily
from hdcvx.families.fused.composed import ComposedSignalFamily
from hdcvx.families.fused.family import FusedRegressionFamily, FusedSignalFamily
from hdcvx.families.fused.loss_family import FusedLossRegressionFamily, SignalLossFamily
from hdcvx.families.graphical.clime.family import ClimeFamily
from hdcvx.families.graphical.composed import ComposedPrecisionFamily
from hdcvx.families.graphical.joint.family import JointFamily
from hdcvx.families.graphical.latent.family import LatentFamily
from hdcvx.families.graphical.nodewise_family import NodewiseFamily
from hdcvx.families.graphical.precision_family import PrecisionFamily
from hdcvx.families.regression.adaptive import AdaptiveFamily, MultiAdaptiveFamily
from hdcvx.families.regression.concave.family import ConcaveFamily
from hdcvx.families.regression.concave.multi_family import MultiConcaveFamily
from hdcvx.families.regression.cox_families import CoxConcaveFamily, CoxSlopeFamily
from hdcvx.families.regression.family import RegressionFamily
from hdcvx.families.regression.linear.least_squares_family import BallFamily, LeastSquaresFamily
from hdcvx.families.regression.linear.quantile_family import QuantileFamily
from hdcvx.families.regression.linear.residual_constraints_family import ResidualConstraintsFamily
from hdcvx.families.regression.multi.family import MultiFamily
from hdcvx.families.regression.sorted.family import SlopeFamily
from hdcvx.families.regression.survival.family import CoxFamily
from hdcvx.families.regression.user_data import UserDataFamily, UserRegressionFamily
from hdcvx.families.segmentation.cost_family import CostFamily
from hdcvx.families.segmentation.potts_family import PottsFamily
from hdcvx.families.segmentation.regression_family import SegmentsFamily
from hdcvx.families.subset.family import SubsetFamily
from hdcvx.solvers.convex_family import ConvexFamily

FAMILIES = (
    CvxpyFamily(),
    CoxSlopeFamily(),
    CoxFamily(),
    UserRegressionFamily(),
    UserDataFamily(),
    MultiConcaveFamily(),
    MultiAdaptiveFamily(),
    MultiFamily(),
    CoxConcaveFamily(),
    ConcaveFamily(),
    SlopeFamily(),
    AdaptiveFamily(),
    LeastSquaresFamily(),
    BallFamily(),
    QuantileFamily(),
    ResidualConstraintsFamily(),
    FusedSignalFamily(),
    FusedRegressionFamily(),
    SignalLossFamily(),
    FusedLossRegressionFamily(),
    SubsetFamily(),
    RegressionFamily(),
    PrecisionFamily(),
    NodewiseFamily(),
    PottsFamily(),
    CostFamily(),
    SegmentsFamily(),
    FunctionalFamily(),
    CompletionFamily(),
    EffectsFamily(),
    JointFamily(),
    LatentFamily(),
    ClimeFamily(),
    ComposedSignalFamily(),
    ComposedCompletionFamily(),
    ComposedPrecisionFamily(),
    ConvexFamily(),
)
"""The first family that matches a model takes it, so narrower patterns come first."""

register_families(FAMILIES)
