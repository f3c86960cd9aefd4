# shellcheck shell=bash
# Sourced by the scripts that build big things, which are kept outside the checkout by a hash of
# their inputs.

cache=${THAW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/thaw}

say() {
    echo "$*" >&2
}

die() {
    say "$(basename "$0"): $*"
    exit 1
}

# Prints a short hash of stdin.
digest() {
    sha256sum | cut -c1-16
}

# cached KIND KEY BUILDER: sets $entry to the cache's folder for KEY. If that is not complete yet,
# runs `BUILDER FOLDER` first, under a lock that all of KIND share.
cached() {
    local kind=$1 key=$2 builder=$3 lock
    mkdir -p "$cache/$kind"
    entry=$(realpath "$cache/$kind")/$key
    [[ -e $entry/.complete ]] && return
    exec {lock}>"$cache/$kind/.lock"
    if ! flock --nonblock "$lock"; then
        say "$kind: waiting for another build"
        flock "$lock"
    fi
    if [[ ! -e $entry/.complete ]]; then
        rm -rf "$entry"
        mkdir "$entry"
        "$builder" "$entry"
        sync --file-system "$entry"
        touch "$entry/.complete"
    fi
    exec {lock}>&-
}

# with_progress LABEL LOG COMMAND...: runs COMMAND with its output in LOG, says now and then how
# far it is, and shows the end of LOG if it fails. If $expected_lines says about how many lines
# COMMAND writes, that is a percentage and the time that is left.
with_progress() {
    local label=$1 log=$2 interval=15
    shift 2
    say "$label (log: $log)"
    if ! "$@" 2>&1 | tee "$log" | report_lines "$label" "$interval"; then
        tail -n 40 "$log" >&2
        die "$label: failed"
    fi
}

report_lines() {
    local label=$1 interval=$2 start=$SECONDS last=$SECONDS count=0 line
    while read -r line; do
        ((++count, SECONDS - last >= interval)) || continue
        last=$SECONDS
        if ((count < ${expected_lines:-0})); then
            say "$label: $(estimate "$count" "$expected_lines" $((last - start)))"
        else
            say "$label: $((last - start)) s: ${line:0:60}"
        fi
    done
}

# estimate DONE ALL SECONDS_SO_FAR
estimate() {
    local minute=60 seconds=$(($3 * ($2 - $1) / $1))
    local left="about $(((seconds + minute / 2) / minute)) min"
    ((seconds >= minute)) || left="under a minute"
    echo "$((100 * $1 / $2))%, $left left"
}

# publish FILE DESTINATION: puts a cached file into the build. A hard link costs nothing and
# outlives the cache; another file system gets a copy.
publish() {
    mkdir -p "$(dirname "$2")"
    rm -f "$2" "$2.new"
    ln "$1" "$2.new" 2>/dev/null || cp --sparse=always "$1" "$2.new"
    mv "$2.new" "$2"
}
