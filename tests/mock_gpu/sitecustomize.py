"""Each Python that `run` starts is made ready for the mock."""

import counters  # noqa: F401
