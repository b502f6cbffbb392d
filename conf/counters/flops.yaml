# Floating-point operations. Of the names in a list, the first that counts on the node is used.
events:
  - [PAPI_FP_OPS, PAPI_SP_OPS]
