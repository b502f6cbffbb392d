"""The `slurm` executor. Outside an allocation a sweep becomes a job; inside one, it gets a Ray cluster of its own."""

import os

JOB_FLAG = "--slurm-job"
"""Makes `inferlap run` carry out the `JobOrder` on its input."""


def in_allocation() -> bool:
    """Whether this process runs under `sbatch`, `salloc` or `srun`."""
    return bool(os.environ.get("SLURM_JOB_ID"))
