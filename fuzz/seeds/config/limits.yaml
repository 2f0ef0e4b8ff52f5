paths.read: [~/data]
env: [A=1, B]
limits: {memory: 1.5GiB, max_procs: 9, <<: {max_disk: 2G}}
model: openai:small
models:
  light: {model: "openai:small", effort: low}
  families: {fast: "openai:small"}
prices: {small: {input: 0.5, output: 2}} # each million
reuse: false
