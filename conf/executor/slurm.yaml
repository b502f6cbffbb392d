# Submits one Slurm job of executor.nodes nodes, or uses the allocation that the command runs in.
name: slurm
