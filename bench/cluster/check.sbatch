#!/usr/bin/env bash
# sbatch --nodes=16 check.sbatch [FLAGS]: runs cluster_check, which must be on the PATH, on whole nodes.
# Task 0 writes the reports to cluster_check-JOB, in the folder that the job was submitted from.
#SBATCH --job-name=cluster_check
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=60
#SBATCH --no-kill
#SBATCH --output=cluster_check-%j.log

# A node that is lost must not end the others, which still have to report.
exec srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none cluster_check --out "cluster_check-$SLURM_JOB_ID" "$@"
