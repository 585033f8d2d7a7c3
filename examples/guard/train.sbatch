#!/bin/bash
#SBATCH --nodes=3 --ntasks-per-node=1 --gres=gpu:8
#SBATCH --requeue --open-mode=append
# Submit from this folder. Arguments go to train.py.
export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}
export MASTER_PORT=${MASTER_PORT:-$((20000 + (SLURM_JOB_ID * 10 + ${SLURM_RESTART_COUNT:-0}) % 9000))}
srun python train.py "$@"
