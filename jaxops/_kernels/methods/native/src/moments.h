// Means and second moments, with the statistics that come from them and their derivatives.
#pragma once

#include <limits>

#include "lanes.h"

namespace jaxops {

// The two series whose deviations each product is of.
constexpr std::array<std::array<int, 2>, 3> kPairs{{{0, 0}, {0, 1}, {1, 1}}};

// A correlation, which rounding may have taken past 1.
template <class V>
V within_one(V y) {
  y = y > 1 ? all<V>(1) : y;
  return y < -1 ? all<V>(-1) : y;
}

// What a statistic needs to know of a group beside its moments.
template <class V>
struct Tally {
  V count;
  // With decay: W^2 - V, for the sums W of w d and V of w d^2. After a gap those two are nearly
  // equal, so their difference is carried as such.
  V cross;
};

// What the groups that hold an element ask of it: a quadratic in its distances from a centre. The
// gradient of its weight is the value, and that of the element is the weight times the slope.
template <class V, int kSeries, int kProducts>
struct Pull {
  using Point = std::array<V, kSeries>;

  Point centre{};
  V constant{};
  Point slopes{};
  std::array<V, std::max(kProducts, 1)> curvatures{};  // of which a mean uses none
  V square{};  // a further constant, which ages by the square of a decay

  // The same quadratic about another centre.
  [[nodiscard]] Pull about(const Point& point) const {
    Pull moved = *this;
    moved.centre = point;
    for (int s = 0; s < kSeries; ++s) moved.constant += slopes[s] * (point[s] - centre[s]);
    for (int p = 0; p < kProducts; ++p) {
      const auto [s, t] = kPairs[p];
      moved.slopes[s] += curvatures[p] * (point[t] - centre[t]);
      moved.slopes[t] += curvatures[p] * (point[s] - centre[s]);
      moved.constant += curvatures[p] * (point[s] - centre[s]) * (point[t] - centre[t]);
    }
    return moved;
  }

  void add(const Pull& same_centre) {
    constant += same_centre.constant;
    square += same_centre.square;
    for (int s = 0; s < kSeries; ++s) slopes[s] += same_centre.slopes[s];
    for (int p = 0; p < kProducts; ++p) curvatures[p] += same_centre.curvatures[p];
  }

  void age(V factor) {
    constant *= factor;
    square *= factor * factor;
    for (V& slope : slopes) slope *= factor;
    for (V& curvature : curvatures) curvature *= factor;
  }
};

// A weighted mean. The weights may have either sign, and an element may be infinite.
template <class T, class V, bool kWeighted>
struct Mean {
  static constexpr int kSeries = 1;
  static constexpr int kArrays = 1 + int{kWeighted};
  static constexpr bool kHasFormula = true;
  static constexpr bool kHasDdof = false;
  static constexpr int kProducts = 0;
  using Pulled = Pull<V, 1, 0>;

  V weight{};
  V total{};

  static V weight_of(const std::array<V, kArrays>& values, Flags<V> kept) {
    return kept ? (kWeighted ? values.back() : all<V>(1)) : V{};
  }

  void add(const std::array<V, kArrays>& values, Flags<V> kept, double /*position*/) {
    weight += weight_of(values, kept);
    total += kept ? weight_of(values, kept) * values[0] : V{};
  }

  void merge(const Mean& later) {
    weight += later.weight;
    total += later.total;
  }

  void age(V factor) {
    weight *= factor;
    total *= factor;
  }

  [[nodiscard]] V mean() const { return total / (weight == 0 ? all<V>(1) : weight); }

  [[nodiscard]] Flags<V> is_live(const Formula& formula, const Tally<V>& tally) const {
    return (weight != 0) & (tally.count >= formula.min_count);
  }

  [[nodiscard]] V result(const Formula& formula, const Tally<V>& tally) const {
    return is_live(formula, tally) ? total / weight : all<V>(formula.empty);
  }

  // Those of `statistics/means.py`.
  [[nodiscard]] std::array<V, 3> parts(const Formula& /*unused*/,
                                       const Tally<V>& /*unused*/) const {
    if constexpr (!kWeighted) return {weight, total};
    const V unit = 1 / (weight == 0 ? all<V>(1) : magnitude(weight));
    return {magnitude(weight), weight * unit, total * unit};
  }

  [[nodiscard]] std::array<V, 1> centre() const { return {finite(mean())}; }
  [[nodiscard]] std::array<V, 1> spreads() const { return {}; }

  [[nodiscard]] Pulled pull(V g, const Formula& formula, const Tally<V>& tally) const {
    const Flags<V> is_used = is_live(formula, tally) & (g != 0);
    Pulled found{centre()};
    found.constant = is_used ? mean() * 0 : V{};
    found.slopes[0] = is_used ? g / weight : V{};
    return found;
  }
};

// The means of one or two series, and the mean products of their deviations from those.
//
// A double has the range and the digits for all that can be made of floats. For doubles it needs
// help: each mean has a low part, so that a large mean costs nothing, and each series has a scale,
// so that the squares fit whenever the std does. A constant group gives exactly 0 either way.
template <class T, class V, int kCount, bool kWeighted>
struct Moments {
  static constexpr int kSeries = kCount;
  static constexpr int kProducts = 2 * kSeries - 1;
  static constexpr int kArrays = kSeries + int{kWeighted};
  static constexpr bool kHasFormula = true;
  static constexpr bool kHasDdof = true;
  static constexpr bool kIsDouble = std::is_same_v<T, double>;
  static constexpr double kLeastScale = 0x1p-600;
  static constexpr double kGreatestScale = 0x1p560;
  static constexpr double kLarge = 0x1p400;  // from its inverse up to this, the scale is 1
  static constexpr double kLeastWeight = std::numeric_limits<double>::min();
  using Pulled = Pull<V, kSeries, kProducts>;

  struct WideMean {
    V high{};
    V low{};
    V scale = all<V>(kLeastScale);
  };
  struct NarrowMean {
    V high{};
  };

  V weight{};
  std::array<std::conditional_t<kIsDouble, WideMean, NarrowMean>, kSeries> means{};
  std::array<V, kProducts> products{};  // in units of the scales

  static V weight_of(const std::array<V, kArrays>& values, Flags<V> kept) {
    return kept ? (kWeighted ? values.back() : all<V>(1)) : V{};
  }

  void add(const std::array<V, kArrays>& values, Flags<V> kept, double /*position*/) {
    Moments one;
    one.weight = weight_of(values, kept);
    for (int s = 0; s < kSeries; ++s) {
      one.means[s].high = kept ? values[s] : V{};
      if constexpr (kIsDouble) {
        const V size = one.weight == 0 ? V{} : magnitude(values[s]);
        const V small = size > 1 / kLarge ? all<V>(1) : all<V>(kLeastScale);
        one.means[s].scale = size > kLarge ? all<V>(kGreatestScale) : small;
      }
    }
    join<true>(one);
  }

  void merge(const Moments& later) { join<false>(later); }
  void age(V factor) {
    weight *= factor;
    if constexpr (kIsDouble) give_up_scales();
  }

  // A huge value must give up the scale as it is forgotten, or all that follows would vanish.
  void give_up_scales() {
    for (int s = 0; s < kSeries; ++s) {
      const V scale = means[s].scale;
      const V ratio = scale > 1 ? all<V>(kGreatestScale) : all<V>(1 / kLeastScale);
      const V limit = scale > 1 ? all<V>(kLarge / kGreatestScale) : all<V>(1 / kLarge);
      const Flags<V> fits = (magnitude(means[s].high) <= limit * scale) &
                            (products[2 * s] <= limit * limit) & (scale > kLeastScale);
      if (everywhere(fits == 0)) continue;
      const V zoom = fits ? ratio : all<V>(1);
      means[s].scale *= reciprocal_of_power(zoom);
      for (int p = 0; p < kProducts; ++p) {
        for (const int of : kPairs[p]) products[p] *= of == s ? zoom : all<V>(1);
      }
    }
  }

  template <bool kIsOneElement>
  [[gnu::always_inline]] void join(const Moments& later) {
    const V total = weight + later.weight;
    const V unit = 1 / (total > kLeastWeight ? total : all<V>(kLeastWeight));
    const V own = weight * unit;
    const V other = later.weight * unit;
    // The mean moves from that of the heavier side. From the other, a far value that has almost
    // no weight would leave its rounding behind.
    const Flags<V> is_later_heavier = later.weight > weight;
    const V step = is_later_heavier ? -own : other;
    std::array<V, kSeries> gaps{};
    std::array<V, kSeries> own_ratios{};
    std::array<V, kSeries> other_ratios{};
    for (int s = 0; s < kSeries; ++s) {
      const auto& theirs = later.means[s];
      auto& ours = means[s];
      if constexpr (kIsDouble) {
        const V scale = theirs.scale > ours.scale ? theirs.scale : ours.scale;
        const V zoom = reciprocal_of_power(scale);
        const V gap = (theirs.high * zoom - ours.high * zoom) + (theirs.low - ours.low) * zoom;
        // What weighs 0 may be too far for the scale. Its NaN must still show.
        gaps[s] = own * other == 0 ? ours.high * 0 + theirs.high * 0 : gap;
        own_ratios[s] = ours.scale * zoom;
        other_ratios[s] = theirs.scale * zoom;
        const V high = is_later_heavier ? theirs.high : ours.high;
        const V low = (is_later_heavier ? theirs.low : ours.low) + step * gaps[s] * scale;
        ours = {high + low, low - ((high + low) - high), scale};
      } else {
        gaps[s] = theirs.high - ours.high;
        ours.high = (is_later_heavier ? theirs.high : ours.high) + step * gaps[s];
      }
    }
    for (int p = 0; p < kProducts; ++p) {
      const auto [s, t] = kPairs[p];
      V theirs = later.products[p];
      if constexpr (kIsDouble) {
        products[p] = products[p] * own_ratios[s] * own_ratios[t];
        theirs = theirs * other_ratios[s] * other_ratios[t];
      }
      products[p] = own * (products[p] + other * gaps[s] * gaps[t]);
      if constexpr (!kIsOneElement) products[p] += other * theirs;
    }
    weight = total;
  }

  [[nodiscard]] V scale(int s) const {
    if constexpr (kIsDouble) return means[s].scale;
    return all<V>(1);
  }

  // The divisor of the sum of the products, as a fraction of the weight.
  struct Freedom {
    V part;
    V whole;
  };

  [[nodiscard]] Freedom freedom(const Formula& formula, const Tally<V>& tally) const {
    if (!formula.decays) return {weight - formula.ddof, weight};
    const V square = weight * weight;
    return {formula.ddof * tally.cross - (formula.ddof - 1) * square, square};
  }

  [[nodiscard]] V evenness(const Tally<V>& tally) const {
    return tally.cross / (weight == 0 ? all<V>(1) : weight * weight);
  }

  // Each test is negated, so that NaN passes it and reaches the result.
  [[nodiscard]] Flags<V> is_live(const Formula& formula, const Tally<V>& tally) const {
    Flags<V> is_short = (weight <= formula.least_weight) | (tally.count < formula.min_count);
    if (formula.decays && formula.ddof != 0) is_short |= freedom(formula, tally).part <= 0;
    if (kSeries == 2 && formula.has_root) {
      is_short |= products[0] + 0 * products.back() <= 0;
      is_short |= products.back() + 0 * products[0] <= 0;
    }
    return is_short == 0;
  }

  [[nodiscard, gnu::always_inline]] V result(const Formula& formula, const Tally<V>& tally) const {
    // An infinite element makes the products infinite, but the result is to be NaN.
    V y = products[kSeries - 1];
    for (const auto& mean : means) y += 0 * mean.high;
    const Freedom free = freedom(formula, tally);
    if (formula.ddof != 0) y *= free.whole / free.part;
    if (!formula.has_root) {
      const V middle = root(scale(0)) * root(scale(kSeries - 1));
      y = kIsDouble ? y * middle * middle : y;
    } else if constexpr (kSeries == 1) {
      y = root(y) * scale(0);
    } else {
      y /= kIsDouble ? root(products[0]) * root(products[2]) : root(products[0] * products[2]);
      y = within_one(y);
    }
    return is_live(formula, tally) ? y : all<V>(formula.empty);
  }

  // Those of `statistics/moments.py`.
  [[nodiscard]] std::array<V, 2 + 3 * kSeries + kProducts> parts(const Formula& formula,
                                                                 const Tally<V>& tally) const {
    std::array<V, 2 + 3 * kSeries + kProducts> found{weight};
    std::array<V, kSeries> zooms{};
    size_t next = 1;
    for (int s = 0; s < kSeries; ++s) {
      const V own = kIsDouble ? scale(s) : scale_for_floats(products[2 * s]);
      if (formula.is_scaled) found[next++] = own;
      zooms[s] = formula.is_scaled ? scale(s) / own : scale(s);
    }
    for (int s = 0; s < kSeries; ++s) {
      V offset = means[s].high - rounded<T>(means[s].high);
      if constexpr (kIsDouble) offset += means[s].low;
      found[next + kSeries] = offset * (zooms[s] / scale(s));
      found[next++] = means[s].high;
    }
    next += kSeries;
    for (int p = 0; p < kProducts; ++p) {
      found[next++] = products[p] * zooms[kPairs[p][0]] * zooms[kPairs[p][1]];
    }
    found[next] = evenness(tally);
    return found;
  }

  // In these units a variance of floats is a float. They are the `SCALES` of `moments.py`.
  static V scale_for_floats(V variance) {
    const V small = variance < 0x1p-160 ? all<V>(0x1p-104) : all<V>(0x1p-40);
    return variance > 0x1p96 ? all<V>(0x1p70) : (variance < 0x1p-80 ? small : all<V>(1));
  }

  // What follows is for floats alone.

  [[nodiscard]] std::array<V, kSeries> centre() const {
    std::array<V, kSeries> point{};
    for (int s = 0; s < kSeries; ++s) point[s] = finite(means[s].high);
    return point;
  }

  [[nodiscard]] std::array<V, kProducts> spreads() const {
    std::array<V, kProducts> found{};
    for (int p = 0; p < kProducts; ++p) found[p] = finite(products[p]);
    return found;
  }

  // A group whose cotangent is 0 is not used, so its NaN reaches no element.
  [[nodiscard, gnu::always_inline]] Pulled pull(V g, const Formula& formula,
                                                const Tally<V>& tally) const {
    const Freedom free = freedom(formula, tally);
    const V correction = formula.ddof != 0 ? free.whole / free.part : all<V>(1);
    const V unit = 1 / weight;
    const V rate = g * unit * correction;
    Pulled found{centre()};
    if (!formula.has_root) {
      found.curvatures[kSeries - 1] = rate + 0 * products[kSeries - 1];
    } else if constexpr (kSeries == 1) {
      found.curvatures[0] = products[0] == 0 ? V{} : rate / (2 * root(products[0] * correction));
    } else {
      const V slope = rate / root(products[0] * products[2]);
      const V half = -0.5 * slope * products[1];
      found.curvatures = {half / products[0], slope, half / products[2]};
    }
    // A weight moves each product towards that of its own element, and changes the divisor.
    for (int p = 0; p < kProducts; ++p) found.constant -= found.curvatures[p] * products[p];
    if (formula.ddof != 0) {
      const V by_freedom = found.constant * correction * formula.ddof;
      found.constant += by_freedom * (formula.decays ? 2 * (1 - tally.cross * unit * unit) : unit);
      found.square = formula.decays ? -by_freedom * unit : V{};
    }
    return chosen(is_live(formula, tally) & (g != 0), found, Pulled{found.centre});
  }
};

template <class Monoid, class = void>
constexpr bool kIsAnchored = false;
template <class Monoid>
constexpr bool kIsAnchored<Monoid, std::void_t<decltype(&Monoid::as_moments)>> = true;

// A monoid in the form that gives its parts.
template <class Monoid>
[[gnu::always_inline]] inline auto settled(const Monoid& monoid) {
  if constexpr (kIsAnchored<Monoid>) {
    return monoid.as_moments();
  } else {
    return monoid;
  }
}

// A monoid that does not count its elements, and the count that `min_count` needs beside it.
template <class Inner, class V>
struct Counted : Inner {
  V count{};

  template <class Values, class Position>
  void add(const Values& values, Flags<V> kept, Position position) {
    Inner::add(values, kept, position);
    count += kept ? all<V>(1) : V{};
  }

  void merge(const Counted& later) {
    Inner::merge(later);
    count += later.count;
  }
};

template <class Inner, class V>
Tally<V> tally_of(const Counted<Inner, V>& monoid) {
  return {monoid.count, V{}};
}

template <class Monoid, class V = decltype(Monoid::weight)>
Tally<V> tally_of(const Monoid& monoid) {
  return {monoid.weight, V{}};
}

}  // namespace jaxops
