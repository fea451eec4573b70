#!/bin/bash
#SBATCH --job-name=distclass
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=3G
#SBATCH --time=04:00:00
#
# One distclass command on a Dask cluster that lasts as long as the allocation, with a worker for each task:
#   sbatch deploy/slurm/distclass.sbatch run nightly.toml
#
# Submit it from a folder that all nodes share, with `distclass` and `dask` on PATH. If that folder is not the
# repository's root, set DISTCLASS_DEPLOY to the path of deploy/. Ask for memory with --mem-per-cpu.
set -euo pipefail

state=$(mktemp -d "$PWD/.distclass-cluster-XXXXXX")
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$state"' EXIT

# Other users reach these nodes' ports, and whoever can talk to a scheduler can run code as its owner.
sh "${DISTCLASS_DEPLOY:-deploy}/make-keys.sh" "$state" >&2
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$state/ca.pem
export DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT=$state/scheduler.pem
export DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT=$state/worker.pem
export DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT=$state/client.pem
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'
common=(--scheduler-file "$state/scheduler.json" --no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler --protocol tls --host "${SLURMD_NODENAME:?submit this script with sbatch}" --port 0 "${common[@]}" &
started+=($!)
until [ -s "$state/scheduler.json" ]; do
    kill -0 "${started[0]}" # ends the script if the scheduler could not start
    sleep 0.2
done

# A task's memory holds the worker's limit, 70% more for the image decoders, and the nanny.
memory=$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK * 55 / 100))MiB
srun --ntasks="$SLURM_NTASKS" --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 \
    dask worker --nworkers 1 --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$memory" "${common[@]}" &
started+=($!)

distclass "$@" --scheduler-file "$state/scheduler.json" --min-workers "$SLURM_NTASKS"
