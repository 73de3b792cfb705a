"""The accelerator benchmark: the engine's own workloads, against the device's measured limits."""
