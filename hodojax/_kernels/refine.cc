// The twin of `_descend` in geometry/stress.py, for a batch of starts.
//
// XLA takes seconds to compile the definition's many small steps, and passes over the pairs a dozen
// times. Here nothing is compiled at run time, and one pass does it all.

#include "refine_descent.h"

namespace hodojax::geometry {
namespace {

struct Buffers {
  ffi::AnyBuffer distances, starts, settings, points, curvature, squares, total, gain;
};

template <typename T>
void descend(const Call& call) {
  const Buffers b = call.buffers<Buffers>();
  const Batch batch(b.total, 0);
  const int64_t size = batch.length(b.starts, 0), dim = batch.length(b.starts, 1);
  parallel_for(call.pool, batch.size(), [&](int64_t member, int) {
    const auto [k, low, high, tol, limit] = load<std::array<T, 5>>(batch.at<T>(b.settings, member));
    const T* start = batch.at<T>(b.starts, member);
    Point point;
    for (int64_t d = 0; d < dim; ++d) {
      for (int64_t i = 0; i < size; ++i) point.x.push_back(start[i * dim + d]);
    }
    point.x.push_back(k);
    point.squares.resize(size);
    Stress<T> stress(batch.at<T>(b.distances, member), size, dim, call.pool);
    *batch.at<T>(b.gain, member) = lower(stress, point, low, high, tol, limit);
    *batch.at<T>(b.total, member) = 4 * point.value;
    *batch.at<T>(b.curvature, member) = point.x.back();
    std::copy(point.squares.begin(), point.squares.end(), batch.at<T>(b.squares, member));
    T* end = batch.at<T>(b.points, member);
    for (int64_t d = 0; d < dim; ++d) {
      for (int64_t i = 0; i < size; ++i) end[i * dim + d] = point.x[d * size + i];
    }
  });
}

}  // namespace

HODOJAX_KERNEL(hodojax_lower, descend)

}  // namespace hodojax::geometry
