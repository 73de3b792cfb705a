"""The space, flat or curved, in which a matrix of distances lives.

Distances Δ are Euclidean just if the Gram matrix G = −½ Π Δ² Π is semidefinite, where Π subtracts
the mean, and its leading eigenvectors are then the points. At curvature K, (1 − cos √K Δ)/K takes
the place of ½ Δ². From there the points and K can move to the least stress ‖realised − Δ‖ / ‖Δ‖.

- `spectrum`: the eigenvalues of G, and the test on them.
- `embedding`, `landmarks`: `embed`, its result and its heights; `embed_landmarks`.
- `choice`: the choice among the geometries.
- `evidence`, `profile`: the test of one fit against another, and the interval of K that it gives.
- `trees`: the limit as K falls to −∞.
- `scaling`, `fitting`: classical scaling at a given curvature, and at the best.
- `stress`, `refinement`: one descent of the stress, and many from different starts.
- `implicit`: the derivatives of what those searches find.
- `spaces`: distances at a given curvature.
- `simplex`: the curvature of so few points that some curvature fits them exactly.
- `distances`: checks of the input, its asymmetry, triangles and components.
- `shape`: all of these measures of one matrix of costs.
"""
