#!/usr/bin/env bash
# Runs one sdkdiff job on a board. The arguments before the job folder are whatever opens a shell there:
#
#   sdkdiff matrix 'command:run=examples/board/on-board.sh ssh root@board,precision=int8' --jobs 1
#   sdkdiff matrix 'command:run=examples/board/on-board.sh adb shell,precision=int8' --jobs 1
set -u
job=${!#}
shell=("${@:1:$#-1}")
cp "$(dirname "$0")/run_job.py" "$job"

# The job goes out, and the outputs come back, as tar streams on one connection.
remote='
work=$(mktemp -d) && cd "$work" && tar -xf - && python3 run_job.py >&2
status=$?
[ $status = 0 ] && tar -cf - outputs
cd / && rm -rf "$work"
exit $status'
tar -C "$job" -cf - . | "${shell[@]}" "$remote" | tar -C "$job" -xf - 2>/dev/null
status=${PIPESTATUS[1]}

# A shell reports death by signal N as 128 + N. Dying the same way tells sdkdiff that it was a crash.
if ((status > 128 && status < 160)); then kill -$((status - 128)) $$; fi
exit "$status"
