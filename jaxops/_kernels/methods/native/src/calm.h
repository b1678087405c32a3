// The common case of a running mean or moment of floats, in half the arithmetic.
//
// A block of steps is *calm* if it has no resets and no weights, its decay is one number, and what
// came before it keeps a fair share of the weight to its end. Nothing can then leave its range. So
// the sums need not be aged: each element weighs more than the last instead, by the inverse of the
// decay. And the moments can be `AnchoredSums`, about the mean at the start of the block.
#pragma once

#include "running.h"

namespace jaxops {

template <class Monoid>
constexpr bool kMayBeCalm = false;
template <>
inline constexpr bool kMayBeCalm<Mean<float, Reals, false>> = true;
template <int kSeries>
inline constexpr bool kMayBeCalm<Moments<float, Reals, kSeries, false>> = true;

// In which lanes a block that has this one `decay` is calm, for a walk that has no resets. The past
// then keeps 2^-23 of the weight of an element or more.
template <class Monoid>
Flags<Reals> calm_lanes(const Running<Monoid>& state, Reals decay, const Formula& formula) {
  static_assert(kSteps <= 16);
  return (decay >= 0.5) & (decay <= 1) & (state.waiting >= 0x1p-6) & (state.merged.weight >= 0.5) &
         (state.tally.count >= formula.min_count);
}

// The sums within a calm block, for a mean and for moments. They are made from a state, and
// `settle` it again at the end. Its count has reached `min_count`, and is left as it was.
//
// The `growth` of a step is the inverse of the decay since the start of the block.
template <class Monoid>
struct CalmSums {
  using State = Running<Monoid>;
  using Pulled = typename Monoid::Pulled;

  Monoid merged;
  Reals latest;  // the weight of the latest element, which in a state is 1

  CalmSums(const State& state, const Formula& /*unused*/)
      : merged(state.merged), latest(state.waiting) {
    merged.age(latest);
  }

  void add(const std::array<Reals, 1>& x, Flags<Reals> kept, Reals growth,
           const Formula& /*unused*/) {
    merged.merge({kept ? growth : Reals{}, kept ? growth * x[0] : Reals{}});
    latest = kept ? growth : latest;
  }

  [[nodiscard]] typename Pulled::Point centre() const { return {}; }
  [[nodiscard]] Reals result(const Formula& /*unused*/) const {
    return merged.total / merged.weight;
  }
  [[nodiscard]] Pulled pull(Reals g, const Formula& /*unused*/) const {
    Pulled found;
    found.slopes[0] = g / merged.weight;
    return found;
  }

  void settle(State& state, Reals growth, const Formula& /*unused*/) const {
    state.waiting = latest / growth;
    state.merged = merged;
    state.merged.age(1 / latest);
  }
};

template <int kSeries>
struct CalmSums<Moments<float, Reals, kSeries, false>> {
  using State = Running<Moments<float, Reals, kSeries, false>>;
  using Sums = AnchoredSums<Reals, kSeries>;

  Sums merged;
  Reals latest;
  Reals divisor;

  CalmSums(const State& state, const Formula& formula) : latest(state.waiting) {
    merged.weight = state.merged.weight * latest;
    for (int s = 0; s < kSeries; ++s) merged.anchors[s] = state.merged.means[s].high;
    for (int p = 0; p < Sums::kProducts; ++p)
      merged.products[p] = state.merged.products[p] * merged.weight;
    divisor = state.merged.freedom(formula, state.tally).part *
              (formula.decays ? latest * latest : merged.weight);
  }

  void add(const std::array<Reals, kSeries>& values, Flags<Reals> kept, Reals growth,
           const Formula& formula) {
    const Reals own = kept ? growth : Reals{};
    divisor += own * ((merged.weight + merged.weight) + (1 - formula.ddof) * growth);
    merged.weight += own;
    latest = kept ? growth : latest;
    std::array<Reals, kSeries> aways{};
    for (int s = 0; s < kSeries; ++s) {
      aways[s] = kept ? values[s] - merged.anchors[s] : Reals{};
      merged.sums[s] += growth * aways[s];
    }
    for (int p = 0; p < Sums::kProducts; ++p)
      merged.products[p] += growth * aways[kPairs[p][0]] * aways[kPairs[p][1]];
  }

  [[nodiscard]] auto centre() const { return merged.centre(); }
  [[nodiscard]] Reals result(const Formula& formula) const {
    return merged.result_with(divisor, formula);
  }
  [[nodiscard]] auto pull(Reals g, const Formula& formula) const {
    return merged.pull_with(g, divisor, formula);
  }

  void settle(State& state, Reals growth, const Formula& formula) const {
    const Reals boost = 1 / latest;
    state.waiting = latest / growth;
    state.merged = merged.as_moments();
    state.merged.age(boost);
    if (!formula.decays || formula.ddof == 0) return;
    const Reals cross = divisor + (formula.ddof - 1) * merged.weight * merged.weight;
    state.tally.cross = cross * (1 / formula.ddof) * boost * boost;
  }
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
    return is_steady && !rules_.has_resets ? jaxops::calm_lanes(state, decay_, formula_)
                                           : Flags<Reals>{};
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
    pull.age(1 / last.latest);
    const Stepper<Monoid> rules = rules_;
    const Steps& block = block_;
    const Reals decay = decay_;
    Reals growth = last.latest / state.waiting;
    for (int64_t step = kSteps; step-- > 0; growth *= decay) {
      Pulled own;
      own.slopes = pulls[step].value.slopes;
      own.curvatures = pulls[step].value.curvatures;
      pull.add(own);
      typename Pulled::Point x{};
      for (int s = 0; s < Monoid::kSeries; ++s) x[s] = finite(block.values[s].at(step));
      const Flags<Reals> kept = rules.kept(block, step);
      for (int s = 0; s < Monoid::kSeries; ++s)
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
    whole.factor *= state.waiting * (1 / sums.latest);
    sums.settle(state, growth, formula);
    return sums;
  }

  const Stepper<Monoid>& rules_;
  const Formula& formula_;
  const Steps& block_;
  Reals decay_;
};

}  // namespace jaxops
