name: sample
matrix:
  model: [mlp]
  backend: [litert, tvm]
  device: [cpu, opencl]
  protocol: [default]
  protocol.max_samples: 20
  protocol.rounds: 2
  protocol.turns: 2
profile: true
counters: [software, flops]
memory: host
tags: {purpose: sample}
budget: {p99_us: 100000.0}
executor: local
