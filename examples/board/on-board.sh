#!/usr/bin/env bash
# Runs one sdkdiff job on a board. The arguments before the job folder are whatever opens a shell there:
#
#   sdkdiff matrix 'command:run=examples/board/on-board.sh ssh root@board,precision=int8' --jobs 1
#   sdkdiff matrix 'command:run=examples/board/on-board.sh adb shell,precision=int8' --jobs 1
set -u
unreachable=75
job=${!#}
shell=("${@:1:$#-1}")
cp "$(dirname "$0")/run_job.py" "$job" || exit $unreachable

# The job goes out, and the results come back, as tar streams on one connection. The exit status travels as the last
# file, since adb exits with 1 when it finds no device: without that file, the board was not heard out.
remote='
work=$(mktemp -d) && cd "$work" || exit
if tar -xf -; then
    python3 run_job.py >&2
    echo $? > status
    tar -cf - outputs $(ls placement.json costs.json 2>/dev/null) status
fi
cd / && rm -rf "$work"'
tar -C "$job" -cf - . | "${shell[@]}" "$remote" | tar -C "$job" -xf - 2>/dev/null
status=$(cat "$job/status" 2>/dev/null)

case $status in
    "" | 126 | 127) exit $unreachable ;; # The last two: the board has no python3 to run.
esac
# A shell reports death by signal N as 128 + N. Dying the same way tells sdkdiff that it was a crash.
if ((status > 128 && status < 160)); then kill -$((status - 128)) $$; fi
exit "$status"
