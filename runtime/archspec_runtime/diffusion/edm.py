"""EDM (Karras et al., arXiv 2206.00364). Its noisy image is our z / t, so it is a flow."""

from typing import Any

from torch import Tensor

from archspec_runtime.diffusion.flow import Flow, per_image

RHO = 7


class Edm(Flow):
    """The preconditioning of its table 1, multiplied through by t so that t = 0 is no pole."""

    in_sigma = True

    def parts(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The standard deviations of the data in z, of the noise in z, and of z."""
        data = per_image(t) * self.train.sigma_data
        noise = per_image(1 - t) * self.train.noise_scale
        return data, noise, data.hypot(noise)

    def scaled(self, z: Tensor, t: Tensor) -> Tensor:
        return z / self.parts(t)[2]

    def clean(self, output: Tensor, z: Tensor, t: Tensor) -> Tensor:
        data, noise, whole = self.parts(t)
        return self.train.sigma_data * (data * z / whole + noise * output.float()) / whole

    def divisor(self, t: Tensor) -> Tensor:
        """c_out, over the root of the weight."""
        data, noise, whole = self.parts(t.clamp(1e-6, 1 - 1e-6))
        roots = {"karras": 1, "snr": data / whole, "soft_min_snr": data * noise / whole**2}
        return self.train.sigma_data * noise / whole / roots[self.train.weighting]

    def times(self, sample: Any) -> list[float]:
        """Its equation 5, and then the last step to a sigma of 0."""
        least, most = (sigma ** (1 / RHO) for sigma in sample.sigmas)
        shares = (step / max(sample.steps - 1, 1) for step in range(int(sample.steps)))
        scale = self.train.noise_scale
        return [*(scale / (scale + (most + s * (least - most)) ** RHO) for s in shares), 1.0]
