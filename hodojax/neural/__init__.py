"""Neural networks: ψ, which learns the bisimulation metric, and an agent to try it on."""
