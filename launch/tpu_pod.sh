#!/usr/bin/env bash
# One study on every host of a TPU VM pod. Each needs msjax[tpu], and the data and the workdir on
# a file system that all of them mount, at the same absolute paths.
#   launch/tpu_pod.sh NAME ZONE --config=us3d --config.data.path=/mnt/US3D --workdir=/mnt/runs/us3d
set -euo pipefail
name=$1 zone=$2
shift 2
# With a terminal, Ctrl-C reaches the workers.
exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --ssh-flag=-tt \
  --command="$(printf '%q ' "${PYTHON:-python3}" -m msjax.main "$@" --distributed)"
