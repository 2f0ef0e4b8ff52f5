# Check it with `cordon sweep nightly.yaml --dry-run`.
concurrency: 8
deadline: "07:30"
max_tokens: 50000000

repos:
  - ~/src/app
  - {url: "git@example.org:team/library.git", base: main}

defaults:
  agent: worker
  timeout: 30m
  memory: 4G
  max_turns: 60

tasks:
  - name: fmt
    command: cargo fmt
    title: Format the code

  - name: lint
    needs: fmt
    prompt: Fix the clippy warnings.
    verify: cargo clippy --all-targets -- -D warnings
    verify_retries: 2

  - name: document
    repos: [library]
    files: ["src/**/*.rs", "!src/generated/**"]
    prompt: Document the public items in {{file}}.
    verify: cargo doc --no-deps
