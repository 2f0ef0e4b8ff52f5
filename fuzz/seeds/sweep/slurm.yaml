repos: one
deadline: 6h 5ms
slurm: {partition: short, time: 2h}
tasks: {name: a, command: make, memory: 2G, timeout: 1.5}
