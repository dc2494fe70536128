"""The `save` method of regression fits."""

from typing import Any

from hdcvx.core.pairing import get_source
from hdcvx.families.regression.saving.archive import PathLike
from hdcvx.families.regression.saving.predictor import CUSTOM_LOSS, Predictor
from hdcvx.families.regression.saving.schema import save_predictor
from hdcvx.losses.loss import Loss
from hdcvx.losses.multi_losses import MultiSquared
from hdcvx.losses.named import NAMED_LOSSES
from hdcvx.losses.offset import OffsetLoss
from hdcvx.losses.scaled import ScaledLoss
from hdcvx.losses.user_loss import UserLoss


class Saveable:
    """Adds `save` to a solution of a regression with one or several outputs."""

    def save(self: Any, path: PathLike) -> None:
        """Write what `hd.load` needs to predict: no training rows, and no pickle.

        Args:
            path: The file, by convention with the suffix .npz. It is replaced atomically.

        Raises:
            TypeError: If the loss has a `mean` of your own, or a label has an unsupported type.
            OSError: If the file cannot be written.
        """
        data = get_source(self.problem.data)
        predictor = Predictor(
            name=self.problem.name,
            loss=_get_loss_name(data.loss),
            lam=float(self.lam),
            status=self.status,
            coef=self.coef,
            intercept=self.intercept,
            has_offset=data.offset is not None,
            labels=data.labels,
            output_labels=getattr(data, "output_labels", None),
            classes=data.classes,
            baseline_hazard=getattr(self, "baseline_hazard", None),
        )
        save_predictor(predictor, path)


def _get_loss_name(loss: Loss | MultiSquared) -> str:
    """The name of the nearest built-in loss, provided that `loss` predicts as that does."""
    if isinstance(loss, MultiSquared):
        return loss.name
    while isinstance(loss, (OffsetLoss, ScaledLoss, UserLoss)):
        loss = loss.source if isinstance(loss, UserLoss) else loss.loss
    names = {kind: name for name, kind in NAMED_LOSSES.items()} | {Loss: CUSTOM_LOSS}
    base = next(kind for kind in type(loss).__mro__ if kind in names)
    if getattr(loss.mean, "__func__", None) is not base.mean:
        raise TypeError(
            f"the loss {type(loss).__name__} defines its own mean, and a saved fit holds no code; "
            "store fit.to_frame() and fit.intercept and apply mean yourself, or pickle the fit"
        )
    return names[base]
