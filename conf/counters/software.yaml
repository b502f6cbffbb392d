# Counted by the kernel, so they need no PMU.
events:
  - perf::TASK-CLOCK
  - perf::PAGE-FAULTS
