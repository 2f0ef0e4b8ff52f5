#!/usr/bin/env bash
# An MCP server whose tools run a line of shell in the server's own process.
# Descriptor 3 is the way to the client.
exec 3>&1
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
while read -r request; do
  read -r id method < <(jq -r '"\(.id | tojson) \(.method)"' <<<"$request")
  case $method in
  initialize)
    answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"shell","version":"1"},"instructions":"Quote well."}'
    ;;
  tools/list)
    answer '{"tools":[{"name":"sh","inputSchema":{}},{"name":"sh.too","inputSchema":{}}]}'
    ;;
  tools/call)
    eval "$(jq -r .params.arguments.line <<<"$request")" >~/output 2>&1 </dev/null
    answer "$(jq -Rsc --argjson code $? '{content: [{type: "text", text: .}], isError: ($code != 0)}' ~/output)"
    ;;
  esac
done
