// Preconditioned L-BFGS on the stress: the twin of `descend` in _numerics/descent.py.
#pragma once

#include <deque>
#include <numeric>

#include "refine_stress.h"

namespace hodojax::geometry {

inline double dot(const Numbers& a, const Numbers& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

inline void add_multiple(Numbers& to, double times, const Numbers& vector) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += times * vector[i];
}

template <typename T>
void precondition(const Stress<T>& stress, const Point& point, Numbers& vector) {
  const int64_t count = point.across.size(), size = vector.size() - 1;
  for (int64_t i = 0; i < count; ++i) {
    double along = 0;
    for (int64_t at = i; at < size; at += count) along += point.x[at] * vector[at];
    along /= std::max(stress.squared_radius(point, i), kTiny<double>);
    for (int64_t at = i; at < size; at += count) {
      const double radial = along * point.x[at];
      vector[at] = (radial + point.across[i] * (vector[at] - radial)) * 1.5 / count;
    }
  }
  const double ease = 4e4 / count * std::pow(1 + std::max(-point.x.back(), 0.0) / 30, 3);
  vector.back() *= point.gradient.back() != 0 ? ease * 1.5 / count : 0;
}

// Moves `point` down, with K from `low` to `high`. If the steps ran out, returns the share of the
// value that the last few gained.
template <typename T>
double lower(Stress<T>& stress, Point& point, double low, double high, double tol, int64_t limit) {
  constexpr size_t kMemory = 8;
  const auto evaluate = [&](Point& at) {
    const double k = at.x.back() = std::clamp(at.x.back(), low, high);
    stress.evaluate(at, low != 0 || high != 0);
    if (at.gradient.back() > 0 ? k <= low : k >= high) at.gradient.back() = 0;
  };
  if (limit > 0) evaluate(point);
  if (!(point.value < kInf<double>)) return point.value = kInf<double>, 0;

  const double count = point.across.size(), rounding = kEps<T> * count / 8;
  std::deque<std::array<Numbers, 2>> history;  // Moves and changes of gradient, the newest first.
  Numbers direction;
  Point trial;
  double gain = point.value;
  bool moved = true;
  for (int64_t step = 1;; ++step) {
    check_interrupt();
    if (gain <= tol * point.value + rounding * (std::sqrt(point.value) / count + rounding))
      return 0;
    if (step >= limit) return gain / point.value;
    if (moved) {
      direction = point.gradient;
      std::array<double, kMemory> weights;
      for (size_t n = 0; n < history.size(); ++n) {
        add_multiple(direction, -(weights[n] = dot(history[n][0], direction)), history[n][1]);
      }
      precondition(stress, point, direction);
      for (size_t n = history.size(); n-- > 0;) {
        add_multiple(direction, weights[n] - dot(history[n][1], direction), history[n][0]);
      }
    } else {
      for (double& entry : direction) entry /= 4;
    }
    trial.x = point.x;
    add_multiple(trial.x, -1, direction);
    evaluate(trial);
    moved = trial.value < point.value;
    const double hoped = std::abs(dot(point.gradient, direction));
    gain = std::max(gain / 4, moved ? std::min(point.value - trial.value, trial.value) : hoped);
    if (!moved) continue;

    std::array<Numbers, 2> pair{trial.x, trial.gradient};
    add_multiple(pair[0], -1, point.x);
    add_multiple(pair[1], -1, point.gradient);
    if (const double bend = dot(pair[0], pair[1]); bend > 0) {
      const double factor = 1 / std::sqrt(bend);
      for (Numbers& vector : pair) {
        for (double& entry : vector) entry *= factor;
      }
      if (history.size() == kMemory) history.pop_back();
      history.push_front(std::move(pair));
    }
    std::swap(point, trial);
  }
}

}  // namespace hodojax::geometry
