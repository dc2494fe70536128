"""A signal under any convex penalty."""

from typing import Any

from hdcvx.core.model import Model
from hdcvx.families.fused.tuning import ComposedSignalTuning
from hdcvx.losses.signal import Signal
from hdcvx.solvers.convex_family import ConvexFamily


class ComposedSignalFamily(ConvexFamily[Signal, Any]):
    """Adds tuning to the generic solvers."""

    tuning = ComposedSignalTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is Signal and model.penalty.convex
