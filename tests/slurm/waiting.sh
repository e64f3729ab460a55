# What the cases share. `id` lists the jobs to cancel at the end.
id=; trap 'scancel $id 2> /dev/null' EXIT
await() { until "$@"; do ((SECONDS < 110)) || { echo "gave up on: $*"; exit 1; }; sleep 0.2; done; }
gone() { [ -z "$(squeue -h -j "$1" 2> /dev/null)" ]; }
