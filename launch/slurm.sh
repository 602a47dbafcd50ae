#!/usr/bin/env bash
# One study on one or more Slurm nodes, with a task per GPU or per node. Resubmitting resumes it.
#   sbatch --nodes=2 --ntasks-per-node=4 --gres=gpu:4 launch/slurm.sh --config=us3d \
#       --config.data.path=US3D --workdir=runs/us3d
#SBATCH --job-name=msjax
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail
exec srun "${PYTHON:-python}" -m msjax.main "$@" --distributed
