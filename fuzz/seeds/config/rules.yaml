autonomy: medium
max_depth: 3
auto_background: 1h 30m
permissions:
  allow: [Bash(make *), "Read(~/notes/**)"]
  deny: &d WebFetch(domain:*.example.org)
  ask: *d
network: {allow: ["example.org:443", "[::1]:80"], deny: "*"}
protect: ["./ci/**", '*.{lock,sum}']
