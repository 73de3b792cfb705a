from .plots import plot_embedding, plot_map, plot_matrix, plot_spectrum

__all__ = ["plot_embedding", "plot_map", "plot_matrix", "plot_spectrum"]
