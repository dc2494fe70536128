"""The models of this family."""

from hdcvx.core.model import Model
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.penalties.fused import Fused

type FusedData = Signal | Regression
type FusedModel = Model[FusedData, Fused]
type SignalModel = Model[Signal, Fused]
type DesignModel = Model[Regression, Fused]
