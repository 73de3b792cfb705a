"""How alike states behave: bisimulation classes and metrics."""
