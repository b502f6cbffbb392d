# Traffic to main memory. This set also reads the memory controller, and stores the dram_* metrics.
# perf::CACHE-MISSES is no substitute for these: it counts level 2 on AMD and level 1 on Arm.
events:
  - - perf::LLC-LOAD-MISSES
    - PAPI_L3_LDM
    - ANY_DATA_CACHE_FILLS_FROM_SYSTEM:DRAM_IO_NEAR:DRAM_IO_FAR  # Zen 4 and later
    - ANY_DATA_CACHE_FILLS_FROM_SYSTEM:MEM_IO_LCL:MEM_IO_RMT  # Zen 3
    - DATA_CACHE_REFILLS_FROM_SYSTEM:LS_MABRESP_LCL_DRAM  # Zen 2
  - [perf::LLC-STORE-MISSES, PAPI_L3_STM]
  - [perf::DTLB-LOAD-MISSES, PAPI_TLB_DM]
  - perf::PAGE-FAULTS
