"""Jobs on several hosts: one dbgrun for each task, attaching through ssh or Slurm, and merging the parts."""
