repos: [one, {name: two, path: ./two, base: main}]
concurrency: 2
deadline: 07:30
max_cost: 1.5
min_free_disk: 1G
defaults: {agent: worker, timeout: 20m, env: {A: 1}}
tasks:
  - name: fix
    prompt: Fix {{file}} in {{ matrix.lang }}.
    files: ["src/*.rs"]
    matrix: {lang: [é, 2]}
    verify: test "$(cat {{lang}})" = '{{lang}}' # `x`
  - {name: b, command: [echo, "{{repo}}"], needs: fix, retries: 1}
