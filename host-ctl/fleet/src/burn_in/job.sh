#!/bin/sh
# One node's burn-in, as Slurm's batch job. It only finds the program, and hands over to it.
set -eu
# ARGUMENTS
folder=$1 assignment=$2 installed=$3 original=$4 sum=$5 patience=$6

mask=$(umask)
umask 077
mkdir -p "$folder"
umask "$mask"
# Another user could have made it first. The shells of Linux all have -O.
# shellcheck disable=SC3067
[ -O "$folder" ] && [ ! -L "$folder" ] || exit 1
cd "$folder"
exec >job.log 2>&1
printf '%s\n' "$assignment" >assignment.json
[ -z "$installed" ] || exec "$installed" fleet keep

# With a shared file system, the job needs nothing more of the login node.
if [ ! -e rackqual ] && cp "$original" copy && [ "$(sha256sum <copy)" = "$sum  -" ]; then
    ln copy rackqual || true
fi
rm -f copy
while [ ! -e rackqual ]; do
    [ "$patience" -gt 0 ] || exit 1
    patience=$((patience - 1))
    sleep 1
done
exec ./rackqual fleet keep
