# shellcheck shell=bash
# What the benchmarks share: the programs, an empty home, a small repository and a model server.

peers=${XDG_CACHE_HOME:-$HOME/.cache}/cordon-bench
work=$(mktemp -d)
bin=${BIN:-$work/built}
model=
trap '[ -z "$model" ] || kill "$model"; rm -rf "$work"' EXIT

prepare() {
  if [ -z "${BIN:-}" ]; then
    cargo build --locked --quiet --release --bins --examples
    install -Dt "$bin" target/release/{cordon,cordon-worker,examples/{scripted-model,bench-tools}}
  fi
  [ "${PEERS:-}" = none ] || install_peers
  # No program that is timed gets the caller's home, settings or keys.
  PATH=$bin:$peers/bin:$peers/node_modules/.bin:$(dirname "$(command -v node)"):/usr/local/bin:/usr/bin:/bin
  for name in $(compgen -e); do
    [[ $name =~ ^(PATH|TMPDIR|TREE|RUNS)$ ]] || export -n "${name?}"
  done
  export HOME=$work/home LANG=C.UTF-8 NONO_NO_UPDATE_CHECK=1
  mkdir -p "$HOME" "$work"/repo/folder-{0..9}
  printf '[user]\nname = Bench\nemail = bench@example.invalid\n' >"$HOME/.gitconfig"
  cd "$work/repo" || exit
  for n in {1..200}; do seq "$n" "$((n + 300))" >"folder-$((n % 10))/file-$n"; done
  echo "A sample." >README.md
  git init -q
  git add -A
  git commit -qm Start
}

install_peers() {
  local missing=() sudo=()
  for tool in hyperfine:hyperfine bwrap:bubblewrap rg:ripgrep socat:socat jq:jq; do
    command -v "${tool%:*}" >/dev/null || missing+=("${tool#*:}")
  done
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  [ ${#missing[@]} = 0 ] || "${sudo[@]}" apt-get install -y -qq "${missing[@]}" >&2
  [ -x "$peers/bin/sandlock" ] || cargo install --locked --root "$peers" sandlock-cli
  [ -x "$peers/bin/nono" ] || cargo install --root "$peers" nono-cli
  [ -x "$peers/node_modules/.bin/srt" ] || npm install --prefix "$peers" --no-audit --no-fund \
    @anthropic-ai/sandbox-runtime @anthropic-ai/claude-code @openai/codex >&2
}

# Points every client at a new scripted model, which gives the turns in $1.
serve() {
  local variables
  [ -z "$model" ] || kill "$model"
  exec 3< <(exec scripted-model "$1")
  model=$!
  mapfile -t -u 3 -n 6 variables
  export "${variables[@]}"
}

# Prints the median milliseconds of $1 runs of the command line $2. Later arguments are hyperfine's.
median() {
  hyperfine --shell none --warmup "$(($1 / 10))" --runs "$1" --export-json "$work/times.json" "${@:3}" "$2" \
    >"$work/log" 2>&1 || { echo "failed: $2" >&2; cat "$work/log" >&2; return 1; }
  jq '.results[0].median * 10000 | round / 10' "$work/times.json"
}

row() {
  printf '| %s ' "$@"
  echo '|'
}

heading() {
  row "$@"
  printf '|---%.0s' "$@"
  echo '|'
}

ratio() {
  awk "BEGIN { printf \"%.1f\", $1 / $2 }"
}
