"""MeanFlow as pMF trains it: a model gives the mean velocity over a span, so one step is enough."""

from collections.abc import Sequence
from typing import Any
from warnings import catch_warnings, filterwarnings

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from archspec_runtime.diffusion.conditions import Conditions, cfg_batch
from archspec_runtime.diffusion.flow import Flow, per_image
from archspec_runtime.diffusion.guidance import within

INSTANT = "instant"  # an output for the velocity at t itself. Without it, a span of 0 gives that


class MeanFlow(Flow):
    """The mean velocity u over [t, t + span] and the velocity v obey u = v + span du/dt."""

    uniforms = 7

    @property
    def takes_interval(self) -> bool:
        return self.signature.takes("guidance_start") and self.signature.takes("guidance_end")

    def draw(self, uniforms: Tensor) -> dict[str, Tensor]:
        train = self.train
        one, other, for_instant, for_uniform, for_scale, for_start, for_end = uniforms.T
        is_uniform, is_instant = (
            for_uniform < train.uniform_share,
            for_instant < train.instant_share,
        )
        one, other = (torch.where(is_uniform, u, self.time(u)) for u in (one, other))
        other = torch.where(is_instant, one, other)
        draws = {"t": one.minimum(other), "span": (one - other).abs()}
        if not self.signature.takes("guidance"):
            return draws
        power, most = 1 - train.guidance_power, train.max_guidance
        scale = (1 + for_scale * (most**power - 1)) ** (1 / power) if power else most**for_scale
        is_whole = is_instant | (not self.takes_interval)
        return draws | {
            "guidance": 1 - 1 / scale,
            "guidance_start": torch.where(is_whole, 1, (1 + for_start) / 2),
            "guidance_end": torch.where(is_whole, 0, for_end / 2),
        }

    def predict(
        self, model: nn.Module, z: Tensor, batch: Any, names: Sequence[str], images: Sequence[str]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        with torch.no_grad():
            v_pred, v_target = self.velocities(model, z, batch)
            du_dt = self.du_dt(
                model, z, v_pred, batch, [name for name in images if name != INSTANT]
            )
        span, divisor = per_image(batch.draws["span"]), self.divisor(batch.t)
        targets = {name: z + divisor * (v_target + span * du_dt.get(name, 0)) for name in images}
        torch.clear_autocast_cache()  # which may hold weights that were cast without gradients
        return self.outputs(model, z, batch.t, batch.conditions, names, **batch.draws), targets

    def velocities(self, model: nn.Module, z: Tensor, batch: Any) -> tuple[Tensor, Tensor]:
        """The model's own v, and the v that it should have: the data's, moved by guidance."""
        t, draws = batch.t, batch.draws
        name = INSTANT if INSTANT in self.signature.trained else "prediction"
        data = (batch.x - z) / self.divisor(t)
        if "guidance" not in draws:
            return self.velocity(model, z, t, batch.undropped, [name])[name], data
        is_inside = (draws["guidance_end"] <= 1 - t) & (1 - t <= draws["guidance_start"])
        guidance = draws["guidance"] * is_inside
        both = cfg_batch(batch.undropped, self.signature.input_specs)
        pair = torch.cat([guidance, torch.zeros_like(guidance)])
        found = self.velocity(model, torch.cat([z, z]), t.repeat(2), both, [name], guidance=pair)
        own, null = found[name].chunk(2)
        return own, data + per_image(guidance * ~batch.is_null) * (own - null)

    def du_dt(
        self, model: nn.Module, z: Tensor, along: Tensor, batch: Any, names: Sequence[str]
    ) -> dict[str, Tensor]:
        """du/dt along the path, with the span's end held. Rows without a span need none."""
        if not names:
            return {}
        count = max(1, int(batch.host["span"].count_nonzero()))  # all ranks must make this pass
        rows = batch.draws["span"].topk(count).indices
        scalars = {name: value[rows] for name, value in batch.draws.items()}
        conditions = {name: value[rows] for name, value in batch.conditions.items()}
        one = torch.ones_like(scalars["span"])
        # Neither compiled code nor fused attention has a forward-mode derivative.
        eagerly = torch.compiler.set_stance("force_eager")
        with eagerly, sdpa_kernel(SDPBackend.MATH), forward_ad.dual_level(), catch_warnings():
            filterwarnings("ignore", "`torch.jit.script`")  # which torch uses for this mode
            scalars["span"] = forward_ad.make_dual(scalars["span"], -one)
            moving = forward_ad.make_dual(z[rows], along[rows])
            t = forward_ad.make_dual(batch.t[rows], one)
            found = self.velocity(model, moving, t, conditions, names, **scalars)
            du_dt: dict[str, Any] = {n: forward_ad.unpack_dual(u).tangent for n, u in found.items()}
        return {name: torch.zeros_like(z).index_copy(0, rows, du_dt[name]) for name in names}

    def velocity(
        self,
        model: nn.Module,
        z: Tensor,
        t: Tensor,
        conditions: Conditions,
        names: Sequence[str],
        **scalars: Tensor,
    ) -> dict[str, Tensor]:
        outputs = self.outputs(model, z, t, conditions, names, **scalars)
        return {name: (self.clean(outputs[name], z, t) - z) / self.divisor(t) for name in names}

    def reduce(self, values: Tensor) -> Tensor:
        """With the gradient of L / sg(L + 0.01), for the sum L, and the value of the mean."""
        total = values.sum(1)
        adaptive = total / (total.detach().abs() + 0.01)
        return values.detach().mean(1) + (adaptive - adaptive.detach())

    def sampling_scalars(self, sample: Any, t: float) -> dict[str, float]:
        scalars = {"span": min(1 / sample.steps, 1 - t)}
        if not self.signature.takes("guidance"):
            return scalars
        low, high = sample.cfg_interval
        if self.takes_interval:
            scalars |= {"guidance_start": 1 - low, "guidance_end": 1 - high}
        is_guided = self.takes_interval or within(t, sample.cfg_interval)
        return scalars | {"guidance": 1 - 1 / sample.cfg if is_guided else 0}
