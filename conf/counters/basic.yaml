# Where the cycles go: IPC, stall shares, and cache misses per instruction.
events:
  - perf::CACHE-MISSES
  - perf::CYCLES
  - perf::STALLED-CYCLES-BACKEND
  - perf::INSTRUCTIONS
  - perf::STALLED-CYCLES-FRONTEND
