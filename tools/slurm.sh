#!/usr/bin/env bash
# One task for each GPU. Set GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS to change the request.
set -euo pipefail
[ $# -ge 4 ] || { echo "usage: $0 PARTITION JOB_NAME {train,test} CONFIG [arguments]" >&2; exit 2; }

gpus=${GPUS:-1}
per_node=${GPUS_PER_NODE:-$gpus}
read -ra extra <<<"${SRUN_ARGS:-}"
exec srun --partition="$1" --job-name="$2" --ntasks="$gpus" --ntasks-per-node="$per_node" \
    --gres="gpu:$per_node" --cpus-per-task="${CPUS_PER_TASK:-4}" --kill-on-bad-exit=1 "${extra[@]}" \
    "${PYTHON:-python}" -u "$(dirname "$0")/$3.py" "${@:4}" --launcher slurm
