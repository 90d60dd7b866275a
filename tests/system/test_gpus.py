"""Several GPUs, on NCCL. test_parallel.py runs the same checks on CPUs."""

import pytest
import torch
from on_ranks import (
    CHECKS,
    FATES,
    assert_job_ends,
    assert_trains_as_one_rank,
    fault,
    passes,
    training,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs"),
]


@pytest.mark.parametrize("check", CHECKS)
def test_on_two_gpus(check):
    passes("cuda", check.__name__)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_gpus_train_as_one_cpu(parallel):
    assert_trains_as_one_rank("cuda", parallel)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
@pytest.mark.parametrize("fate", FATES)
def test_a_failure_ends_a_rank_that_waits_in_nccl(fate, parallel):
    assert_job_ends([*training("cuda", parallel=parallel), fault(fate)], fate)
