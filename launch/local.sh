#!/usr/bin/env bash
# One study in several processes on this machine, connected over loopback. On GPUs, each gets one.
#   launch/local.sh 2 --config=quickstart
# One process already uses all of a machine's devices, so this mainly tests a multi-process setup.
set -euo pipefail
count=$1
shift
python=${PYTHON:-python}
port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-}"
if ((${#gpus[@]} > 0 && ${#gpus[@]} < count)); then
  echo "CUDA_VISIBLE_DEVICES names fewer than $count GPUs." >&2
  exit 2
fi

pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
for ((index = 0; index < count; index++)); do
  CUDA_VISIBLE_DEVICES=${gpus[index]:-$index} "$python" -m msjax.main "$@" \
    --coordinator="127.0.0.1:$port" --processes="$count" --process="$index" &
  pids+=($!)
done

status=0
for pid in "${pids[@]}"; do
  wait "$pid" || status=$?
done
wait # A signal ends the wait above, and the processes must still save their checkpoints.
exit "$status"
