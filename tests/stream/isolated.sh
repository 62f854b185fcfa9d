#!/bin/sh
# Runs a command that starts Ray, on a network of nothing but loopback, and with Ray's probes off.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Without this file Ray asks the clouds' metadata services where it is, even with usage statistics off.
echo "provider: {type: local}" > "$scratch/ray_bootstrap_config.yaml"
export HOME="$scratch" RAY_TMPDIR="$scratch" RAY_ADDRESS=local RAY_USAGE_STATS_ENABLED=0 RAY_DEDUP_LOGS=0
# On any system, this makes Ray use loopback and not look for a route to the internet.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=800000000 AWS_EC2_METADATA_DISABLED=true GLOO_SOCKET_IFNAME=lo
# Ray lowers the priority of its workers, which starves them on a busy machine.
export RAY_worker_niceness=0
# With their own process ids too, all of Ray's processes end with the command.
unshare --net --pid --fork --mount-proc sh -c 'ip link set lo up && exec "$@"' sh "$@"
