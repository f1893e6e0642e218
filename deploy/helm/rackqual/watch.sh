#!/bin/sh
# The DaemonSet's loop. Its arguments are for `rackqual run`.
scratch=${TMPDIR:-/tmp}
trap 'exit 0' TERM
while :; do
    rm -rf "$scratch/run"
    rackqual run --profile=passive --node="$NODE" --out="$scratch/run" "$@" >"$scratch/said" 2>&1
    status=$?
    if [ "$status" -eq 0 ]; then touch "$scratch/healthy"; else rm -f "$scratch/healthy"; fi
    # The report is logged only when the verdict changes.
    [ "$status" = "${before:-}" ] || cat "$scratch/said"
    before=$status
    [ -z "${TEXTFILE:-}" ] || rackqual report "$scratch/run" --format=prometheus --output="$TEXTFILE"
    sleep "$INTERVAL" &
    wait
done
