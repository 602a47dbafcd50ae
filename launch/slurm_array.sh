#!/usr/bin/env bash
# A study's models and seeds, sharded over a zero-based job array that shares one workdir.
#   sbatch --array=0-19 --gres=gpu:1 launch/slurm_array.sh --config=eurosat \
#       --config.data.path=EuroSAT_MS --workdir=runs/eurosat
# To resubmit only some of them, set JOBS to the size of the full array.
#SBATCH --job-name=msjax
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail
exec srun "${PYTHON:-python}" -m msjax.main "$@" --job="$SLURM_ARRAY_TASK_ID/${JOBS:-$SLURM_ARRAY_TASK_COUNT}"
