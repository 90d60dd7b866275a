"""A process of your own: uniform times, moved toward the noise in training and in sampling."""

from archspec_runtime import Flow, process


def shifted(t):
    return t / (t + 3 * (1 - t))


@process
class ShiftedFlow(Flow):
    def time(self, uniform):
        return shifted(uniform)

    def times(self, sample):
        return [shifted(t) for t in super().times(sample)]
