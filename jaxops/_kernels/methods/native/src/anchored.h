// Second moments of floats from plain sums, at half the cost of `Moments`.
//
// The sums are of the distances from an *anchor*, and of their products, and need no division. The
// variance is then a difference. If the anchor is the mean of a part of the group, that difference
// cancels at most as many digits as the group outweighs the part by. So this serves wherever that
// ratio is known to be one that a double can spare.
#pragma once

#include "moments.h"

namespace jaxops {

// With this many elements measured from a spike, a variance is still right to a few millionths.
constexpr int kMostFromAnAnchor = 1 << 18;

// The `divisor` of its methods is W^2 - ddof V, in the terms of `Tally`.
template <class V, int kCount>
struct AnchoredSums {
  static constexpr int kSeries = kCount;
  static constexpr int kProducts = 2 * kSeries - 1;
  using Pulled = Pull<V, kSeries, kProducts>;

  V weight{};
  std::array<V, kSeries> anchors{};
  std::array<V, kSeries> sums{};
  std::array<V, kProducts> products{};

  // A mean product of deviations, times the square of the weight.
  [[nodiscard]] V spread(int p) const {
    const auto [s, t] = kPairs[p];
    const V found = products[p] * weight - sums[s] * sums[t];
    // An infinite element must give NaN, whatever the signs of those two terms.
    return s == t ? (found < 0 ? V{} : found) : found + 0 * sums[s] * sums[t];
  }

  [[nodiscard]] std::array<V, kSeries> centre() const {
    std::array<V, kSeries> point{};
    for (int s = 0; s < kSeries; ++s) point[s] = finite(anchors[s]);
    return point;
  }

  [[nodiscard, gnu::always_inline]] auto as_moments() const {
    Moments<float, V, kSeries, false> found{weight};
    const V unit = 1 / (weight > 0 ? weight : all<V>(1));
    for (int s = 0; s < kSeries; ++s) found.means[s].high = anchors[s] + sums[s] * unit;
    for (int p = 0; p < kProducts; ++p) found.products[p] = spread(p) * unit * unit;
    return found;
  }

  [[nodiscard, gnu::always_inline]] V result_with(V divisor, const Formula& formula) const {
    V y = spread(kSeries - 1) / (is_correlation(formula) ? root(both_spreads()) : divisor);
    if (formula.has_root) y = kSeries == 1 ? root(y) : within_one(y);
    return is_short(divisor, formula) ? all<V>(formula.empty) : y;
  }

  // It has no constant terms, so it serves only the gradients of the series.
  [[nodiscard, gnu::always_inline]] Pulled pull_with(V g, V divisor, const Formula& formula) const {
    std::array<V, kProducts> rates{};  // the cotangent of each spread
    if (!formula.has_root) {
      rates[kSeries - 1] = g / divisor + 0 * spread(kSeries - 1);
    } else if constexpr (kSeries == 1) {
      rates[0] = spread(0) == 0 ? V{} : 0.5 * g / root(spread(0) * divisor);
    } else {
      const V unit = 1 / both_spreads();
      const V slope = g * root(unit);
      const V half = -0.5 * slope * spread(1) * unit;
      rates = {half * spread(2), slope, half * spread(0)};
    }
    Pulled found{centre()};
    for (int p = 0; p < kProducts; ++p) {
      const auto [s, t] = kPairs[p];
      found.curvatures[p] = rates[p] * weight;
      found.slopes[s] -= rates[p] * sums[t];
      found.slopes[t] -= rates[p] * sums[s];
    }
    return chosen(is_short(divisor, formula) | (g == 0), Pulled{found.centre}, found);
  }

  static bool is_correlation(const Formula& formula) { return kSeries == 2 && formula.has_root; }
  [[nodiscard]] V both_spreads() const { return spread(0) * spread(kProducts - 1); }

  // NaN is not short, so that it reaches the result.
  [[nodiscard]] Flags<V> is_short(V divisor, const Formula& formula) const {
    return is_correlation(formula) ? (divisor <= 0) | (both_spreads() <= 0) : divisor <= 0;
  }
};

// The monoid for floats that have no weights and do not decay. Its anchor is the group's first
// element, so the ratio is the count, and a long group needs `Reanchored`. With weights there is no
// such bound.
template <class V, int kCount>
struct SummedMoments : AnchoredSums<V, kCount> {
  using Sums = AnchoredSums<V, kCount>;
  using Sums::anchors, Sums::kProducts, Sums::kSeries, Sums::products, Sums::sums, Sums::weight;
  static constexpr int kArrays = kCount;
  static constexpr bool kHasFormula = true;

  [[nodiscard]] V divisor(const Formula& formula) const {
    return weight < formula.min_count ? V{} : weight * (weight - formula.ddof);
  }
  [[nodiscard, gnu::always_inline]] V result(const Formula& formula,
                                             const Tally<V>& /*unused*/) const {
    return Sums::result_with(divisor(formula), formula);
  }
  [[nodiscard, gnu::always_inline]] auto pull(V g, const Formula& formula,
                                              const Tally<V>& /*unused*/) const {
    return Sums::pull_with(g, divisor(formula), formula);
  }

  void add(const std::array<V, kArrays>& values, Flags<V> kept, double /*position*/) {
    std::array<V, kSeries> aways{};
    for (int s = 0; s < kSeries; ++s) {
      if constexpr (kIsScalar<V>) {
        // A branch would be mispredicted among many short segments. Vectors choose without one.
        using Pair [[gnu::vector_size(16)]] = double;
        if (kept) anchors[s] = (Pair{weight} == 0 ? Pair{values[s]} : Pair{anchors[s]})[0];
      } else {
        anchors[s] = (kept & (weight == 0)) ? values[s] : anchors[s];
      }
      aways[s] = kept ? values[s] - anchors[s] : V{};
      sums[s] += aways[s];
    }
    for (int p = 0; p < kProducts; ++p) products[p] += aways[kPairs[p][0]] * aways[kPairs[p][1]];
    weight += kept ? all<V>(1) : V{};
  }

  void merge(const SummedMoments& later) {
    for (int s = 0; s < kSeries; ++s) anchors[s] = weight == 0 ? later.anchors[s] : anchors[s];
    take_in(later);
  }

  // Adds the sums of another group, once they have been moved to these anchors.
  void take_in(const SummedMoments& later) {
    std::array<V, kSeries> shifts{};
    std::array<V, kSeries> moved{};
    for (int s = 0; s < kSeries; ++s) {
      shifts[s] = later.anchors[s] - anchors[s];
      moved[s] = later.sums[s] + later.weight * shifts[s];
      sums[s] += moved[s];
    }
    for (int p = 0; p < kProducts; ++p) {
      const auto [s, t] = kPairs[p];
      products[p] += later.products[p] + (shifts[s] * moved[t] + shifts[t] * later.sums[s]);
    }
    weight += later.weight;
  }
};

// The same for groups of any length. Each addition rounds, and the ratio magnifies that, so beside
// a spike the error grows with the square of the count. This moves the anchor to the mean in time.
template <class V, int kSeries>
struct Reanchored : SummedMoments<V, kSeries> {
  using Summed = SummedMoments<V, kSeries>;

  void add(const std::array<V, kSeries>& values, Flags<V> kept, double position) {
    Summed::add(values, kept, position);
    if (usually(everywhere(this->weight < kMostFromAnAnchor))) return;
    // In the low bits of 2^52, each counts 1.
    const auto is_due = kept & (bit_cast<Bits<V>>(this->weight + 0x1p52) % kMostFromAnAnchor == 0);
    if (everywhere(is_due == 0)) return;
    Summed moved;
    for (int s = 0; s < kSeries; ++s) {
      moved.anchors[s] = this->anchors[s] + (is_due ? this->sums[s] / this->weight : V{});
    }
    moved.take_in(*this);
    Summed::operator=(moved);
  }
};

}  // namespace jaxops
