# Measures on two nodes of a Slurm cluster, into a new folder each night. Run it on a login node, and then judge the
# night against the earlier ones with `inferlap compare --history nights compare.margin=5%`.
model: [mlp, mobilenet_v1]
threads: [1, 4]
executor: {name: slurm, nodes: 2, sbatch: {partition: bench, time: "1:00:00"}}
out: nights/${now:%Y-%m-%d}
tags:
  commit: ${oc.env:GIT_COMMIT,unknown}
