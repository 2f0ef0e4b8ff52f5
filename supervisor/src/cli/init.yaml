## cordon's config for this project. Remove the `# ` before a line to use it.
## Restrictions apply at once. Grants apply once each user has run `cordon trust`.

## The highest level for any agent here: off, low, medium or high.
# max_autonomy: medium

## Paths that no result may change, as in .gitignore.
# protect: [.github/, Cargo.lock]

## Deny beats ask, and ask beats allow. `allow` is a grant, for commands at autonomy off.
# permissions:
#   deny: ["Bash(git push *)", "Read(./.env)"]
#   ask: ["Bash(npm publish *)"]
#   allow: ["Bash(make -n *)"]

## Hosts for autonomy medium. `allow` is a grant.
# network:
#   allow: [packages.example.org]
#   deny: ["*.internal.example.org"]

## Grants: ignored paths to copy into a worktree, and commands that prepare it.
# carry: [node_modules, .venv]
# setup: [make generate]

## How many agents work at once, and how deep they nest.
# max_concurrent: 10
# max_depth: 3
