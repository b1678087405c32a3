// The common case of a running mean or moment of floats, in half the arithmetic.
//
// A block of steps is *calm* if it has no resets and no weights, its decay is one number, and what
// came before it keeps a fair share of the weight to its end. Nothing can then leave its range. So
// the sums need not be aged: each element weighs more than the last instead, by the inverse of the
// decay. And the moments can be plain sums of distances from the mean at the start of the block,
// because that share bounds the digits which their differences cancel.
#pragma once

#include "running.h"

namespace jaxops {

template <class Monoid>
constexpr bool kMayBeCalm = false;
template <>
inline constexpr bool kMayBeCalm<Mean<float, Reals, false>> = true;
template <int kSeries>
inline constexpr bool kMayBeCalm<Moments<float, Reals, kSeries, false>> = true;

// The sums within a calm block.
template <class Monoid>
class CalmSums {
 public:
  static constexpr int kSeries = Monoid::kSeries;
  static constexpr int kProducts = Monoid::kProducts;
  using State = Running<Monoid>;
  using Pulled = typename Monoid::Pulled;
  using Point = std::array<Reals, kSeries>;

  // In which lanes a block that has this one `decay` is calm, for a walk that has no resets.
  static Flags<Reals> suit(const State& state, Reals decay, const Formula& formula) {
    // The past then keeps 2^-23 of an element's weight, and a double has that many digits to spare.
    static_assert(kSteps <= 16);
    return (decay >= 0.5) & (decay <= 1) & (state.waiting >= 0x1p-6) &
           (state.merged.weight >= 0.5) & (state.tally.count >= formula.min_count);
  }

  CalmSums(const State& state, const Formula& formula)
      : weight_(state.merged.weight * state.waiting), latest_(state.waiting) {
    if constexpr (kProducts == 0) {
      sums_[0] = state.merged.total * latest_;
    } else {
      for (int s = 0; s < kSeries; ++s) anchors_[s] = state.merged.means[s].high;
      for (int p = 0; p < kProducts; ++p) products_[p] = state.merged.products[p] * weight_;
      const Reals freedom = state.merged.freedom(formula, state.tally).part;
      divisor_ = freedom * (formula.decays ? latest_ * latest_ : weight_);
    }
  }

  // `growth` is the inverse of the decay since the start of the block.
  void add(const Point& values, Flags<Reals> kept, Reals growth, const Formula& formula) {
    const Reals own = kept ? growth : Reals{};
    if (kProducts > 0) divisor_ += own * ((weight_ + weight_) + (1 - formula.ddof) * growth);
    weight_ += own;
    latest_ = kept ? growth : latest_;
    Point aways{};
    for (int s = 0; s < kSeries; ++s) {
      aways[s] = kept ? (kProducts == 0 ? values[s] : values[s] - anchors_[s]) : Reals{};
      sums_[s] += growth * aways[s];
    }
    for (int p = 0; p < kProducts; ++p)
      products_[p] += growth * aways[kPairs[p][0]] * aways[kPairs[p][1]];
  }

  [[nodiscard]] Reals result(const Formula& formula) const {
    if constexpr (kProducts == 0) {
      return sums_[0] / weight_;
    } else {
      const Reals y = spread(kSeries - 1) / (is_correlation(formula) ? both_spreads() : divisor_);
      const Reals found = !formula.has_root ? y : (kSeries == 1 ? root(y) : within_one(y));
      return is_short(formula) ? all<Reals>(formula.empty) : found;
    }
  }

  // About `centre()`. It has no constant terms, so it serves only the gradients of the series.
  [[nodiscard]] Pulled pull(Reals g, const Formula& formula) const {
    Pulled found{centre()};
    if constexpr (kProducts == 0) {
      found.slopes[0] = g / weight_;
      return found;
    } else {
      const auto rates = by_spreads(g, formula);
      for (int p = 0; p < kProducts; ++p) {
        const auto [s, t] = kPairs[p];
        found.curvatures[p] = rates[p] * weight_;
        found.slopes[s] -= rates[p] * sums_[t];
        found.slopes[t] -= rates[p] * sums_[s];
      }
      return chosen(is_short(formula) | (g == 0), Pulled{found.centre}, found);
    }
  }

  [[nodiscard]] Point centre() const {
    Point point{};
    for (int s = 0; s < kSeries && kProducts > 0; ++s) point[s] = finite(anchors_[s]);
    return point;
  }

  // What turns these weights into those of a `State`, in which the latest element weighs 1.
  [[nodiscard]] Reals to_state() const { return 1 / latest_; }

  // The count is left as it was. It has reached `min_count`, and nothing else reads it.
  void settle(State& state, Reals growth, const Formula& formula) const {
    const Reals boost = to_state();
    state.waiting = latest_ / growth;
    state.merged.weight = weight_ * boost;
    if constexpr (kProducts == 0) {
      state.merged.total = sums_[0] * boost;
    } else {
      const Reals unit = 1 / weight_;
      for (int s = 0; s < kSeries; ++s) state.merged.means[s].high = anchors_[s] + sums_[s] * unit;
      for (int p = 0; p < kProducts; ++p) state.merged.products[p] = spread(p) * unit * unit;
      if (!formula.decays || formula.ddof == 0) return;
      const Reals cross = (divisor_ + (formula.ddof - 1) * weight_ * weight_) * (1 / formula.ddof);
      state.tally.cross = cross * boost * boost;
    }
  }

 private:
  static bool is_correlation(const Formula& formula) { return kSeries == 2 && formula.has_root; }

  // A mean product of deviations, times the square of the weight.
  [[nodiscard]] Reals spread(int p) const {
    return products_[p] * weight_ - sums_[kPairs[p][0]] * sums_[kPairs[p][1]];
  }
  [[nodiscard]] Reals both_spreads() const { return root(spread(0) * spread(kProducts - 1)); }

  // NaN is not short, so that it reaches the result.
  [[nodiscard]] Flags<Reals> is_short(const Formula& formula) const {
    if (!is_correlation(formula)) return divisor_ <= 0;
    return (divisor_ <= 0) | (spread(0) * spread(kProducts - 1) <= 0);
  }

  // The cotangent of each `spread`.
  [[nodiscard]] std::array<Reals, kProducts> by_spreads(Reals g, const Formula& formula) const {
    std::array<Reals, kProducts> rates{};
    if (!formula.has_root) {
      rates[kSeries - 1] = g / divisor_ + 0 * spread(kSeries - 1);
    } else if constexpr (kSeries == 1) {
      rates[0] = spread(0) == 0 ? Reals{} : 0.5 * g / root(spread(0) * divisor_);
    } else {
      const Reals slope = g / both_spreads();
      const Reals half = -0.5 * slope * spread(1);
      rates = {half / spread(0), slope, half / spread(2)};
    }
    return rates;
  }

  Reals weight_{};
  Reals latest_{};  // the weight of the latest element
  Point sums_{};
  std::array<Reals, kProducts> products_{};
  Reals divisor_{};  // W^2 - ddof V, in the terms of `Tally`
  Point anchors_{};
};

// One block of a walk. What it does is right only in the lanes that are calm.
template <class Monoid>
class CalmBlock {
 public:
  using Sums = CalmSums<Monoid>;
  using State = Running<Monoid>;
  using Pulled = typename Monoid::Pulled;
  using Steps = Loaded<Monoid::kArrays>;

  CalmBlock(const Stepper<Monoid>& rules, const Formula& formula, const Steps& block)
      : rules_(rules),
        formula_(formula),
        block_(block),
        decay_(rules.decays ? block.decay.at(0) : all<Reals>(1)) {}

  [[nodiscard]] Flags<Reals> calm_lanes(const State& state) const {
    const bool is_steady = !rules_.decays || block_.decay.last == 0;
    return is_steady && !rules_.has_resets ? Sums::suit(state, decay_, formula_) : Flags<Reals>{};
  }

  // Moves `state` over the block, and appends the block to `whole`.
  void pass(State& state, Link& whole) const {
    walk(state, whole, [](int64_t, const Sums&, const Formula&) {});
  }

  void find_results(State& state, Block& results) const {
    Link unused;
    walk(state, unused, [&results](int64_t step, const Sums& sums, const Formula& formula) {
      results[step] = sums.result(formula);
    });
  }

  // `pass`, which also adds to `total` what the results of the block ask of the steps before
  // `whole`.
  void pull_to_the_start(Pulled& total, Link& whole, State& state, const Block& g) const {
    Pulled own{Sums(state, formula_).centre()};
    const Reals age = whole.factor * state.waiting;
    walk(state, whole, [&](int64_t step, const Sums& sums, const Formula& formula) {
      own.add(sums.pull(g.steps[step], formula));
    });
    own.age(age);
    total.add(own.about(total.centre));
  }

  // Takes the pull of all the later results back over the block, and finds the gradients.
  [[gnu::flatten]] void pull_back(Pulled& later, State state, const Block& g, Block* found) const {
    const Reals waiting = state.waiting;
    std::array<Unset<Pulled>, kSteps> pulls;
    Link unused;
    const Sums last =
        walk(state, unused, [&](int64_t step, const Sums& sums, const Formula& formula) {
          const Pulled own = sums.pull(g.steps[step], formula);
          pulls[step].value.slopes = own.slopes;
          pulls[step].value.curvatures = own.curvatures;
        });
    Pulled pull = later.about(last.centre());
    pull.age(last.to_state());
    const Stepper<Monoid> rules = rules_;
    const Steps& block = block_;
    const Reals decay = decay_;
    Reals growth = 1 / (state.waiting * last.to_state());
    for (int64_t step = kSteps; step-- > 0; growth *= decay) {
      Pulled own;
      own.slopes = pulls[step].value.slopes;
      own.curvatures = pulls[step].value.curvatures;
      pull.add(own);
      typename Pulled::Point x{};
      for (int s = 0; s < Sums::kSeries; ++s) x[s] = finite(block.values[s].at(step));
      const Flags<Reals> kept = rules.kept(block, step);
      for (int s = 0; s < Sums::kSeries; ++s)
        found[s][step] = kept ? growth * pull.about(x).slopes[s] : Reals{};
    }
    pull.constant = pull.square = Reals{};
    pull.age(waiting);
    later = pull;
  }

 private:
  template <class Visit>
  [[gnu::flatten]] Sums walk(State& state, Link& whole, Visit visit) const {
    // Local copies stay in registers. The compiler would reload the originals after each store.
    const Stepper<Monoid> rules = rules_;
    const Formula formula = formula_;
    const Steps& block = block_;
    const Reals rate = 1 / decay_;
    Reals growth = all<Reals>(1);
    Sums sums(state, formula);
    for (int64_t step = 0; step < kSteps; ++step) {
      sums.add(block.at(step), rules.kept(block, step), growth *= rate, formula);
      visit(step, sums, formula);
    }
    whole.factor *= state.waiting * sums.to_state();
    sums.settle(state, growth, formula);
    return sums;
  }

  const Stepper<Monoid>& rules_;
  const Formula& formula_;
  const Steps& block_;
  Reals decay_;
};

}  // namespace jaxops
