"""What a checkpoint holds of a trainer: its weights, EMAs and optimiser, as named sets."""

import torch

from archspec_runtime.store.ema import EMA_SET
from archspec_runtime.store.weights_file import Weights, WeightsFile
from archspec_runtime.training.parallel import full_tensor, placed_like
from archspec_runtime.training.trainer import Trainer


def state_of(trainer: Trainer, copy: bool = True) -> dict[str, Weights]:
    """In main memory, on the first rank only. Without `copy`, the next step may change it."""

    def gathered(weights: Weights) -> Weights:
        whole = ((key, full_tensor(tensor.detach())) for key, tensor in weights.items())
        return {key: x.to("cpu", copy=copy) for key, x in whole if trainer.ranks.is_main}

    # A layer may have put a new tensor in a buffer's place.
    buffers = {key: trainer.model.get_buffer(key) for key in trainer.buffers}
    raw = gathered(trainer.weights | buffers)
    return {
        **{f"{EMA_SET}{name}": raw | gathered(ema) for name, ema in trainer.emas.items()},
        "raw": raw,
        **{name: gathered(moments) for name, moments in trainer.optimizer.state().items()},
    }


@torch.no_grad()
def restore(trainer: Trainer, checkpoint: WeightsFile) -> None:
    trainer.step = checkpoint.step
    emas = {f"{EMA_SET}{name}": ema for name, ema in trainer.emas.items()}
    for name, weights in {"raw": trainer.weights, **emas}.items():
        stored = checkpoint.read(name)
        for key, tensor in weights.items():
            tensor.copy_(placed_like(stored[key], tensor))
    trainer.frozen = {key: trainer.weights[key].clone() for key in trainer.frozen}
    for name in trainer.optimizer.state():
        for key, value in checkpoint.read(name).items():
            trainer.optimizer.restore(name, key, placed_like(value, trainer.params[key]))
