#!/bin/bash
# Runs Python in a sandbox that boots, then in one that is restored, and prints both times.
# usage: demo.sh THAW
set -euo pipefail

thaw=$1
code='print(6*7)'

timed() {
    local label=$1 start=${EPOCHREALTIME/[.,]/} output
    shift
    output=$("$thaw" run "$@" -- python3 -c "$code")
    printf '%s: printed %s in %d ms\n' "$label" "$output" \
        $(((${EPOCHREALTIME/[.,]/} - start) / 1000))
}

# One lab for the whole demo, so that its own boot is in neither time.
report=$("$thaw" doctor --json) || true
if [[ ${2:-} != --in-lab && ! $report =~ \"kvm\":\ *\"hardware\" && ${THAW_LAB:-} != never ]]; then
    echo "This host has no hardware KVM, so the demo runs in the lab, many times more slowly."
    exec "$thaw" lab -- "$0" "$thaw" --in-lab
fi

echo "thaw run -- python3 -c '$code'"
"$thaw" run -- true # Makes the template, on first use.
timed "cold (boots Linux)" --cold
timed "warm (restores a snapshot)"
