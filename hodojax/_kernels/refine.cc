// The twin of `_descend` in geometry/stress.py, for a batch of starts.
//
// XLA takes seconds to compile the definition's many small steps, and passes over the pairs a dozen
// times. Here nothing is compiled at run time, and one pass does it all.

#include "refine_descent.h"

namespace hodojax::geometry {
namespace {

using In = ffi::AnyBuffer;
using Out = ffi::Result<ffi::AnyBuffer>;

template <typename T>
void descend(ffi::ThreadPool& pool, In distances, In starts, In settings, In points, In curvature,
             In squares, In total, In gain) {
  const Batch batch(total, 0);
  const int64_t size = batch.length(starts, 0), dim = batch.length(starts, 1);
  parallel_for(pool, batch.size(), [&](int64_t member, int) {
    const auto [k, low, high, tol, limit] = load<std::array<T, 5>>(batch.at<T>(settings, member));
    const T* start = batch.at<T>(starts, member);
    Point point;
    for (int64_t d = 0; d < dim; ++d) {
      for (int64_t i = 0; i < size; ++i) point.x.push_back(start[i * dim + d]);
    }
    point.x.push_back(k);
    point.squares.resize(size);
    Stress<T> stress(batch.at<T>(distances, member), size, dim, pool);
    *batch.at<T>(gain, member) = lower(stress, point, low, high, tol, limit);
    *batch.at<T>(total, member) = 4 * point.value;
    *batch.at<T>(curvature, member) = point.x.back();
    std::copy(point.squares.begin(), point.squares.end(), batch.at<T>(squares, member));
    T* end = batch.at<T>(points, member);
    for (int64_t d = 0; d < dim; ++d) {
      for (int64_t i = 0; i < size; ++i) end[i * dim + d] = point.x[d * size + i];
    }
  });
}

ffi::Error descent(ffi::ThreadPool pool, In distances, In starts, In settings, Out points,
                   Out curvature, Out squares, Out total, Out gain) {
  const auto run = distances.element_type() == ffi::F32 ? descend<float> : descend<double>;
  return guarded([&] {
    run(pool, distances, starts, settings, *points, *curvature, *squares, *total, *gain);
  });
}

}  // namespace

HODOJAX_HANDLER(hodojax_lower, descent,
                ffi::Ffi::Bind()
                    .Ctx<ffi::ThreadPool>()
                    .Arg<In>()
                    .Arg<In>()
                    .Arg<In>()
                    .Ret<In>()
                    .Ret<In>()
                    .Ret<In>()
                    .Ret<In>()
                    .Ret<In>())

}  // namespace hodojax::geometry
