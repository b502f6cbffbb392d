# Miss rates. Of the names in a list, the first that counts on the node is used.
events:
  - perf::CACHE-REFERENCES
  - perf::CACHE-MISSES
  - [perf::L1-DCACHE-LOADS, PAPI_L1_DCA]
  - [perf::L1-DCACHE-LOAD-MISSES, PAPI_L1_DCM]
  - [perf::LLC-LOADS, PAPI_L2_DCA]
  - [perf::LLC-LOAD-MISSES, PAPI_L2_DCM]
