// The squared errors of points in a space of curvature K, and their gradient: the twin of
// `evaluate` in geometry/stress.py. Each pair is visited once, a vector of columns at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "runtime.h"
#include "simd.h"

namespace hodojax::geometry {

using Numbers = std::vector<double>;

// An evaluation. `x` holds the points axis by axis, and then K.
struct Point {
  Numbers x, gradient, squares, across;
  double value = kInf<double>;
};

// sin x / x and cos x, from x², which is negative for sinh and cosh.
inline std::array<double, 2> sinc_and_cos(double square) {
  const double x = std::sqrt(std::abs(square));
  if (x == 0) return {1, 1};
  if (square > 0) return {std::sin(x) / x, std::cos(x)};
  return {std::sinh(x) / x, std::cosh(x)};
}

template <typename T>
class Stress {
 public:
  // Of `count` points, whose distances are a square matrix.
  Stress(const T* distances, int64_t count, int64_t dim, ffi::ThreadPool& pool)
      : distances_(distances),
        count_(count),
        dim_(dim),
        padded_(count + kVectorSize<T>),
        parts_(count > kLeastShared ? kParts : 1),
        pool_(pool),
        chart_((dim + 1) * padded_),
        sums_(parts_ * (dim + kSums) * padded_),
        waves_(count) {}

  // Fills in the rest of `point` from its x. Unless `curved`, K is 0 and has no derivative.
  void evaluate(Point& point, bool curved) {
    const double k = point.x.back();
    double reach = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const double radius = squared_radius(point, i);
      const auto [sinc, a] = waves_[i] = sinc_and_cos(k * radius / 4);
      for (int64_t d = 0; d < dim_; ++d)
        chart_[d * padded_ + i] = point.x[d * count_ + i] * sinc / a;
      chart_[dim_ * padded_ + i] = std::abs(a);
      reach = std::max(reach, radius);
    }
    // No half angle exceeds this one, and the arcsine's series needs it below 0.4.
    double angle = std::min(std::sqrt(std::abs(k) * reach), k > 0 ? 1.58 : 1e3);
    int halvings = 0;
    for (; angle > 0.4; angle /= 2) ++halvings;

    std::fill(sums_.begin(), sums_.end(), 0);
    // The parts are the same for any number of threads, and so is the rounding of their sums.
    const auto work = [&](int64_t part, int) {
      if (dim_ == 2) return curved ? add<2, true>(part, k, halvings) : add<2, false>(part, 0, 0);
      return curved ? add<0, true>(part, k, halvings) : add<0, false>(part, 0, 0);
    };
    parts_ > 1 ? parallel_for(pool_, parts_, work) : work(0, 0);
    const int64_t each = sums_.size() / parts_;
    for (int64_t part = 1; part < parts_; ++part) {
      for (int64_t i = 0; i < each; ++i) sums_[i] += sums_[part * each + i];
    }
    pull_back(point, curved);
  }

  double squared_radius(const Point& point, int64_t i) const {
    double total = 0;
    for (int64_t d = 0; d < dim_; ++d) total += point.x[d * count_ + i] * point.x[d * count_ + i];
    return total;
  }

 private:
  using V = Vector<T>;
  static constexpr int N = kVectorSize<T>;
  static constexpr int64_t kLeastShared = 400, kParts = 16;
  enum { kSquares, kByLogA, kStiffness, kByCurvature, kSums };  // The derivatives by y follow.

  static constexpr int kTerms = sizeof(T) == 4 ? 7 : 17;
  static constexpr std::array<T, kTerms> kArcsine = [] {
    std::array<T, kTerms> terms{};
    double central = 1;
    for (int k = 0; k < kTerms; ++k) {
      terms[k] = central / (2 * k + 1);
      central *= (2 * k + 1.0) / (2 * k + 2);
    }
    return terms;
  }();

  static HODOJAX_INLINE V root(V value) {
    for (int lane = 0; lane < N; ++lane) value[lane] = std::sqrt(value[lane]);
    return value;
  }

  // The pairs of every `parts_`-th point with those before it. D is the dimension, or 0 for any.
  template <int D, bool kCurved>
  void add(int64_t part, T k, int halvings) {
    const int64_t dim = D ? D : dim_, padded = padded_;
    const T* y = chart_.data();
    const T* a = y + dim * padded;
    T* sums = sums_.data() + part * (dim + kSums) * padded;
    const V zero{}, one = splat<V>(T(1)), least_cosine = splat<V>(std::sqrt(kEps<T>));
    const T small = std::pow(kEps<T>, 0.2), over_k = k == 0 ? 0 : 1 / (2 * k);
    std::conditional_t<D == 0, std::vector<V>, std::array<V, D>> by_y;
    if constexpr (D == 0) by_y.resize(dim);

    for (int64_t i = part; i < count_; i += parts_) {
      V row[kSums] = {};
      std::fill(by_y.begin(), by_y.end(), zero);
      T length = 0;
      for (int64_t d = 0; d < dim; ++d) length += y[d * padded + i] * y[d * padded + i];
      length = std::sqrt(length);
      const T over_length = length > 0 ? 1 / length : 0;

      for (int64_t j = 0; j < i; j += N) {
        const T* given = distances_ + i * count_ + j;
        V wanted = -one;
        if (j + N <= i) {
          wanted = load<V>(given);
        } else {
          for (int lane = 0; lane < i - j; ++lane) wanted[lane] = given[lane];
        }
        const auto both_ends = [&](int which, V term) {
          row[which] += term;
          store(sums + which * padded + j, load<V>(sums + which * padded + j) + term);
        };
        V gap = zero;
        for (int64_t d = 0; d < dim; ++d) {
          const V along = y[d * padded + i] - load<V>(y + d * padded + j);
          gap += along * along;
        }
        gap = wanted < 0 ? zero : root(gap);
        V chord = gap, arc = gap, slant = gap, square = zero;
        if constexpr (kCurved) {
          const V both = a[i] * load<V>(a + j);
          chord = both * gap;
          square = k / 4 * chord * chord;
          V cosine = 1 - square;
          if (k > 0) {
            V opposite = zero;
            for (int64_t d = 0; d < dim; ++d) {
              const V along =
                  y[d * padded + i] * over_length + k / 4 * length * load<V>(y + d * padded + j);
              opposite += along * along;
            }
            cosine = (square > T(0.5)) & (splat<V>(length) > 0) ? both * both * opposite
                                                                : greatest(cosine, zero);
          }
          cosine = root(cosine);
          slant = chord / greatest(cosine, least_cosine);
          V product = one;  // sin θ over the sine of θ / 2ⁿ, over 2ⁿ.
          for (int n = 0; n < halvings; ++n) product *= cosine = root(T(0.5) + T(0.5) * cosine);
          arc = chord / product;
          const V last = k / T(4 << 2 * halvings) * arc * arc;
          V series = splat<V>(kArcsine[kTerms - 1]);
          for (int n = kTerms - 2; n >= 0; --n) series = series * last + kArcsine[n];
          arc *= series;
        }
        const V error = wanted < 0 ? zero : arc - wanted, force = error * slant;
        const V rate = (gap > kEps<T> * kEps<T>)&(chord > 8 * kEps<T>) ? 1 / gap : zero;
        both_ends(kSquares, error * error);
        if constexpr (kCurved) {
          both_ends(kByLogA, force);
          both_ends(kStiffness, slant * rate * (slant * rate));
          V series = splat<V>(5 * kArcsine[5]);
          for (int n = 4; n > 0; --n) series = series * square + n * kArcsine[n];
          const V gentle = chord * chord * chord * T(0.25) * series;
          row[kByCurvature] +=
              error * (magnitude(square) < small ? gentle : (slant - arc) * over_k);
        }
        const V spring = force * rate * rate;
        for (int64_t d = 0; d < dim; ++d) {
          const V pull = spring * (y[d * padded + i] - load<V>(y + d * padded + j));
          T* column = sums + (kSums + d) * padded + j;
          by_y[d] += pull;
          store(column, load<V>(column) - pull);
        }
      }
      for (int64_t which = 0; which < kSums + dim; ++which) {
        const V total = which < kSums ? row[which] : by_y[which - kSums];
        for (int lane = 0; lane < N; ++lane) sums[which * padded + i] += total[lane];
      }
    }
  }

  // From the sums in the chart to the gradient in normal coordinates.
  void pull_back(Point& point, bool curved) const {
    const auto sum = [&](int64_t which, int64_t i) -> double { return sums_[which * padded_ + i]; };
    const double k = point.x.back();
    point.gradient.assign(point.x.size(), 0);
    point.squares.resize(count_);
    point.across.resize(count_);
    point.value = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const auto [sinc, a] = waves_[i];
      const double radius = squared_radius(point, i), t = k * radius / 4, stretch = sinc / a;
      const double sinc_slope = std::abs(t) < 1e-4 ? t / 60 - 1.0 / 6 : (a - sinc) / (2 * t);
      double outward = 0;
      for (int64_t d = 0; d < dim_; ++d) outward += point.x[d * count_ + i] * sum(kSums + d, i);
      const double by_t =
          (sinc_slope / a + stretch * stretch / 2) * outward - stretch / 2 * sum(kByLogA, i);
      for (int64_t d = 0; d < dim_; ++d) {
        const int64_t at = d * count_ + i;
        point.gradient[at] = stretch * sum(kSums + d, i) + by_t * k / 2 * point.x[at];
      }
      const double a4 = a * a * a * a;
      const double stiffness = stretch * stretch * std::min(sum(kStiffness, i) / count_, a4);
      point.across[i] = curved ? 1 / std::max(stiffness, 0.06 / (1 + a4 * a4)) : 1;
      if (curved) point.gradient.back() += sum(kByCurvature, i) + by_t * radius / 4;
      point.value += (point.squares[i] = sum(kSquares, i)) / 4;
    }
  }

  const T* distances_;
  int64_t count_, dim_, padded_, parts_;
  ffi::ThreadPool& pool_;
  std::vector<T> chart_, sums_;  // y axis by axis, then a; and each part's sums for each point.
  std::vector<std::array<double, 2>> waves_;
};

}  // namespace hodojax::geometry
