# shellcheck shell=bash disable=SC2154 # setup.sh sets the variables.
# Long runs, many records, and each everyday command.

# The supervisor's CPU time and peak memory over a run of $1 turns.
long_run() {
  serve '[{"call": "Read", "arguments": {"file_path": "README.md"}}]'
  cordon run explorer Read. --model anthropic:scripted --max-turns "$1" --name long >/dev/null 2>&1 &
  local pid=$! peak=0 ticks=0 now
  while now=$(awk '/^VmHWM:/ { print $2 }' "/proc/$pid/status" 2>/dev/null) && [ -n "$now" ]; do
    peak=$now
    ticks=$(awk '{ print $14 + $15 }' "/proc/$pid/stat" 2>/dev/null || echo "$ticks")
    sleep 0.02
  done
  wait "$pid" || [ $? = 124 ]
  row "$1" "$((ticks * 1000 / $(getconf CLK_TCK)))" "$(ratio "$peak" 1024)" \
    "$(du -k "$HOME/.local/state/cordon/runs/$(cordon show long --json | jq -r .id)/transcript.jsonl" | cut -f1)"
}

# Copies the record of one real run until there are $1.
make_records() {
  local runs=$HOME/.local/state/cordon/runs id record new
  id=$(cordon show seed --json | jq -r .id)
  record=$(<"$runs/$id/record.json")
  mapfile -t new < <(seq -f 'r%09.0f' "$1")
  (cd "$runs" && mkdir -p "${new[@]}")
  for copy in "${new[@]}"; do
    echo "${record//$id/$copy}" >"$runs/$copy/record.json"
    : >"$runs/$copy/transcript.jsonl"
  done
}

bench_scale() {
  heading Turns "CPU ms" "Peak MiB" "Transcript KiB"
  for turns in 200 2000; do long_run "$turns"; done
  echo
  serve '[{"call": "Write", "arguments": {"file_path": "new", "content": "x"}}, {"say": "Done."}]'
  cordon run worker Write. --model anthropic:scripted --name seed >/dev/null 2>&1
  heading Records "ls ms" "ls --json ms" "gc ms" "exec ms"
  for count in 1000 10000; do
    make_records "$count"
    row "$count" "$(median 10 "cordon ls")" "$(median 10 "cordon ls --json")" "$(median 10 "cordon gc")" \
      "$(median 50 "cordon exec --autonomy off --workspace inherit -- /bin/true")"
  done
  rm -r "$HOME/.local/state/cordon"
}

bench_commands() {
  local line host
  serve '[{"call": "Write", "arguments": {"file_path": "new", "content": "x"}}, {"say": "Done."}]'
  cordon run worker Write. --model anthropic:scripted --name it >/dev/null 2>&1
  head -c 100M /dev/urandom | base64 >"$work/large"
  export -f median
  heading Command "With namespaces, ms" "Without, ms"
  while read -r line; do
    host=$(work=$work "${without_namespaces[@]}" bash -c 'median 20 "$0"' "cordon $line")
    row "\`${line//$work\//}\`" "$(median 20 "cordon $line")" "$host"
  done <<END
exec --autonomy off --workspace inherit -- /bin/true
exec -- /bin/true
exec -- touch new
exec --autonomy medium -- /bin/true
exec --allow-read $work/large -- cat $work/large
run worker Write. --model anthropic:scripted
show it
logs it
diff it
audit it
agents list
explain worker
doctor
END
}
