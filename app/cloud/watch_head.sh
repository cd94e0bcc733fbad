#!/usr/bin/env bash
# Run a command once this worker has lost its head for long. Only the head removes workers, so
# they would otherwise bill for ever.
#
#     watch_head.sh HOST PORT SECONDS COMMAND...
#
# It returns at once, and watches in the background. Called again, it turns the one watcher to the
# new head. It needs no Python, so it also covers a head that dies while the worker installs.
set -eu
host=$1
port=$2
patience=$3
shift 3
state=~/.sketchray-head

head_answers() {
    timeout 5 bash -c ': < "/dev/tcp/$(cat "$0")"' "$state.address" 2>/dev/null
}

watch_head() {
    flock --nonblock 9 || exit 0
    local last_answer=$SECONDS
    while ((SECONDS - last_answer < patience)); do
        if head_answers; then
            last_answer=$SECONDS
        fi
        sleep $((patience < 60 ? 1 : 20))
    done
    echo "$(date): the head has not answered for $patience s. Running: $*"
    "$@"
}

echo "$host/$port" > "$state.address"
trap '' HUP # Ray's SSH session ends after each command.
set -m      # The watcher gets a process group of its own.
watch_head "$@" 9> "$state.lock" >> "$state.log" 2>&1 < /dev/null &
