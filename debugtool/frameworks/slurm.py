"""Slurm's srun."""

from debugtool.frameworks.facts import Framework, plain_variables

FRAMEWORK = Framework(rank_variables=(plain_variables(80, "SLURM_PROCID", "SLURM_NTASKS"),))
