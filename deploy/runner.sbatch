#!/bin/bash
# Works off the queue on one GPU, and ends. Export TILEWRIGHT_SERVER and TILEWRIGHT_TOKEN, then: sbatch --array=1-4 FILE
#SBATCH --job-name=tilewright
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --time=02:00:00
#SBATCH --signal=B:TERM@30
set -euo pipefail

# Every allocation sees its GPU as cuda:0, so the name says which of the node's it is.
# With exec the runner itself gets the signal before the time limit, and hands its job back.
exec tilewright runner --exit-when-idle --name "$SLURMD_NODENAME-gpu$SLURM_JOB_GPUS"
