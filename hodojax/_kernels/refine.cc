// The twin of `search` in geometry/refinement.py, which runs the same list of attempts.
//
// XLA takes seconds to compile the definition's many small steps, and passes over each tile of
// pairs a dozen times. Here nothing is compiled at run time, and one pass does it all.

#include "refine_starts.h"

namespace hodojax::geometry {
namespace {

using In = ffi::AnyBuffer;
using Out = ffi::Result<ffi::AnyBuffer>;

// These follow geometry/attempts.py.
enum { kFlat, kHyperbolic, kSpherical };
enum { kAlways, kInexact, kCurved, kClose, kTree };
template <typename T>
struct Attempt {
  T source, slot, needed, classical, shake, times, plus, low, high, forced, whole, tol, limit;
};

template <typename T>
struct Constants {
  T noise, gentle, sheer, quantile;
};

struct Fit {
  Point point;
  double gain = 0;
  double total() const { return 4 * point.value; }
  double curvature() const { return point.x.empty() ? 0 : point.x.back(); }
};

double sum(const Numbers& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

// The sum of a − b, and the length of a − b about its mean.
std::array<double, 2> difference(Numbers a, const Numbers& b) {
  add_multiple(a, -1, b);
  const double total = sum(a);
  for (double& entry : a) entry -= total / a.size();
  return {total, std::sqrt(dot(a, a))};
}

template <typename T>
class Search {
 public:
  Search(const T* distances, const int32_t* shuffle, int64_t size, int64_t side, int64_t dim,
         Constants<T> constants, ffi::ThreadPool* pool)
      : size_(size),
        side_(side),
        dim_(dim),
        constants_(constants),
        order_(size),
        seats_(size),
        ordered_(size * (size - 1) / 2),
        sample_(side, Numbers(side)),
        part_(ordered_.data(), side, dim, nullptr),
        whole_(ordered_.data(), size, dim, pool) {
    Numbers sums(size);
    std::vector<int64_t> ranked(size);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j < size; ++j) sums[j] += distances[i * size + j];
      ranked[i] = i;
    }
    std::stable_sort(ranked.begin(), ranked.end(),
                     [&](auto a, auto b) { return sums[a] < sums[b]; });
    for (int64_t i = 0; i < size; ++i) order_[i] = ranked[shuffle[i]];
    for (int64_t i = 0; i < size; ++i) {
      T* row = ordered_.data() + i * (i - 1) / 2;
      double squares = 0;
      for (int64_t j = 0; j < i; ++j) {
        row[j] = distances[order_[i] * size + order_[j]];
        squares += 2 * row[j] * row[j];
        if (i < side) sample_[i][j] = sample_[j][i] = row[j];
      }
      whole_total_ += squares;
      if (i < side) total_ += squares;
      seats_[i] = i < side ? i : std::min_element(row, row + side) - row;
    }
    total_ = std::max(total_, 1.0);
    exact_ = constants.noise * constants.noise * total_;
  }

  void attempt(const Attempt<T>& row, const T* shake) {
    int best = kFlat;
    for (int slot : {kHyperbolic, kSpherical}) {
      if (fits_[slot].total() < fits_[best].total()) best = slot;
    }
    const int slot = row.slot, needed = row.needed;
    const Fit& source = fits_[int(row.source)];
    const double before = source.curvature();
    if (needed == kTree) is_tree_ = tree_wins(fits_[best]);
    const bool close = 4 * std::sqrt(source.total() / total_) < std::abs(row.times - 1);
    const bool needs[] = {true, fits_[kFlat].total() > exact_, before != 0, before < -30 && close,
                          is_tree_};
    if (!needs[needed]) return;
    const double k = row.times * before + row.plus;

    Fit found;
    if (row.classical) {
      found.point.x =
          row.whole ? place_flat(ordered_.data(), size_, dim_) : place(sample_, dim_, k, kEps<T>);
    } else {
      if (source.point.x.empty()) return;
      for (int64_t d = 0; d < dim_; ++d) {
        for (int64_t i = 0; i < (row.whole ? size_ : side_); ++i) {
          const int64_t seat = seats_[i];
          found.point.x.push_back(source.point.x[d * side_ + seat] +
                                  row.shake * shake[seat * dim_ + d]);
        }
      }
    }
    found.point.x.push_back(k);
    const bool free = row.low < row.high && !(is_tree_ && slot == kHyperbolic);
    found.gain = lower(row.whole ? whole_ : part_, found.point, free ? row.low : k,
                       free ? row.high : k, row.tol, row.limit);
    if (row.forced || found.total() < fits_[slot].total() - exact_ / 16)
      fits_[slot] = std::move(found);
  }

  // The points [3, size, dim], and the numbers in the order that `natively` reads them.
  void report(T* points, T* numbers) const {
    bool solved = fits_[kFlat].total() < kInf<double>;
    for (int slot : {kFlat, kHyperbolic, kSpherical}) {
      const Fit& fit = fits_[fits_[slot].curvature() == 0 ? int{kFlat} : slot];
      for (int64_t i = 0; i < size_; ++i) {
        for (int64_t d = 0; d < dim_; ++d) {
          points[(slot * size_ + order_[i]) * dim_ + d] = fit.point.x[d * size_ + i];
        }
      }
      numbers[slot] = fit.curvature();
      numbers[3 + slot] = std::sqrt(fit.total() / std::max(whole_total_, 1.0));
      solved &= fit.gain < 1e-3;
    }
    numbers[6] = is_tree_, numbers[7] = solved;
  }

 private:
  bool beats_flat(const Numbers& squares) const {
    const auto [gain, spread] = difference(fits_[kFlat].point.squares, squares);
    return 1e4 * sum(squares) < fits_[kFlat].total() || gain / 2 > constants_.quantile * spread;
  }

  bool tree_wins(const Fit& best) const {
    if (side_ < 4 || (best.total() < exact_ && best.curvature() > constants_.gentle)) return false;
    const bool sheer = best.curvature() < constants_.sheer && best.total() > 1e-6 * total_;
    if (sheer && beats_flat(best.point.squares)) return true;
    const Numbers tree = tree_squares(sample_);
    return beats_flat(tree) && sum(tree) <= best.total() + exact_;
  }

  int64_t size_, side_, dim_;
  Constants<T> constants_;
  std::vector<int64_t> order_, seats_;
  std::vector<T> ordered_;  // The lower triangle, row by row.
  Rows sample_;
  Stress<T> part_, whole_;
  Fit fits_[3];
  double total_ = 0, whole_total_ = 0, exact_ = 0;
  bool is_tree_ = false;
};

template <typename T>
void solve(ffi::ThreadPool& pool, In distances, In shuffle, In plan, In shakes, In constants,
           In points, In numbers) {
  const Batch batch(numbers, 1);
  const int64_t size = batch.length(distances, 0), rows = batch.length(plan, 0);
  const int64_t side = batch.length(shakes, 1), dim = batch.length(shakes, 2);
  if (batch.length(plan, 1) * sizeof(T) != sizeof(Attempt<T>)) {
    throw std::invalid_argument("The kernels are out of date; build them again.");
  }
  const auto work = [&](int64_t member, ffi::ThreadPool* threads) {
    Search<T> search(batch.at<T>(distances, member), batch.at<int32_t>(shuffle, member), size, side,
                     dim, load<Constants<T>>(batch.at<T>(constants, member)), threads);
    for (int64_t row = 0; row < rows; ++row) {
      search.attempt(load<Attempt<T>>(batch.at<T>(plan, member) + row * batch.length(plan, 1)),
                     batch.at<T>(shakes, member) + row * side * dim);
    }
    search.report(batch.at<T>(points, member), batch.at<T>(numbers, member));
  };
  if (batch.size() == 1) return work(0, &pool);
  parallel_for(pool, batch.size(), [&](int64_t member, int) { work(member, nullptr); });
}

ffi::Error refine(ffi::ThreadPool pool, In distances, In shuffle, In plan, In shakes, In constants,
                  Out points, Out numbers) {
  const auto run = distances.element_type() == ffi::F32 ? solve<float> : solve<double>;
  return guarded(
      [&] { run(pool, distances, shuffle, plan, shakes, constants, *points, *numbers); });
}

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
    Stress<T> stress(batch.at<T>(distances, member), size, dim, nullptr, true);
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

HODOJAX_HANDLER(hodojax_refine, refine,
                ffi::Ffi::Bind()
                    .Ctx<ffi::ThreadPool>()
                    .Arg<In>()
                    .Arg<In>()
                    .Arg<In>()
                    .Arg<In>()
                    .Arg<In>()
                    .Ret<In>()
                    .Ret<In>())

}  // namespace hodojax::geometry
