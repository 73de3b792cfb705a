"""How work meets the machine: arguments, devices, memory, failure and storage.

- `arrays`, `checks`: users' arguments, as arrays and checked.
- `results`, `failure`, `words`, `progress`: what the user gets back, and is told meanwhile.
- `devices`, `memory`, `tuning`: where work runs, in what blocks, and thresholds chosen for speed.
- `mappings`: dropping compiled code before the process runs out of room for it.
- `native`, `twins`: finding the C++ kernels, and choosing between one and its definition.
- `training`: the one training loop.
- `storage`: writing files whole. `archive` and `checkpoints` are formats, and `writer` is a lock.
"""
