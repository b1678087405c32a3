// One block of steps along prefixes: how resets and decay act, and each element joins the rest.
#pragma once

#include <optional>

#include "monoids.h"
#include "tracks.h"

namespace jaxops {

// What ties each element to those before it. `core/decays.py` explains the loss.
template <class T>
struct Links {
  std::optional<Operand<uint8_t>> resets;
  // In place of resets, for the backward pass of a max: the position that each element names. A sum
  // restarts at an element that names itself, and all the other results are 0.
  std::optional<Operand<int32_t>> winners;
  std::optional<Operand<T>> decay;
  std::optional<Operand<T>> loss;
  bool reverse;
  // The links act after their own element, not before it. A transposed sum needs that.
  bool act_after;
  // For a mean or a moment, decay waits in a gap. `across_gaps` in `prefixes/plain.py` says why.
  bool holds_in_gaps;
  double least_decay;

  [[nodiscard]] bool has_resets() const { return resets || winners; }
};

template <class Monoid, class = void>
constexpr bool kAges = false;
template <class Monoid>
constexpr bool kAges<Monoid, std::void_t<decltype(&Monoid::age)>> = true;

template <class Monoid, class = void>
constexpr bool kIsSecondMoment = false;
template <class Monoid>
constexpr bool kIsSecondMoment<Monoid, std::enable_if_t<(Monoid::kProducts > 0)>> = true;

// The product of two decays that are not negative, of which the first is 0 or at least `least`. So
// is the product. If it underflowed to 0, an infinite sum would become NaN.
inline Reals compounded(Reals first, Reals second, double least) {
  const Reals product = first * second;
  const Reals floor = ((first > 0) & (second > 0)) ? all<Reals>(least) : Reals{};
  return floor > product ? floor : product;
}

// A decay near 1 is known better by its loss.
inline Reals exact(Reals decay, Reals loss) {
  return magnitude(loss) < 0.25 ? (decay < 0 ? loss - 1 : 1 - loss) : decay;
}

// The inputs of one step.
template <int kArrays>
struct Step {
  std::array<Reals, kArrays> values;
  Flags<Reals> kept;
  Flags<Reals> resets;
  Reals decay;
  Reals position;
};

// The inputs of a block of steps.
template <int kArrays>
struct Loaded {
  std::array<Block, kArrays> values;
  FlagBlock kept;
  FlagBlock resets;
  Block decay;
  Block loss;
  Reals first_position;

  [[nodiscard]] std::array<Reals, kArrays> at(int64_t step) const {
    std::array<Reals, kArrays> found{};
    for (int n = 0; n < kArrays; ++n) found[n] = values[n].at(step);
    return found;
  }
};

// Where the lanes of one vector are in each input.
template <class T, int kArrays>
class Inputs {
 public:
  Inputs(const Stretches& stretches, const Input<T>& input, const Links<T>& links)
      : stretches(stretches),
        links_(links),
        start_(links.reverse ? static_cast<double>(input.length - 1) : 0),
        skips_nan_(input.skips_nan),
        mask_(track_of(stretches, input.mask)) {
    for (int n = 0; n < kArrays; ++n) values_[n] = track_of(stretches, input.values[n]);
    if (links.resets) resets_ = track_of(stretches, *links.resets);
    if (links.winners) winners_ = track_of(stretches, *links.winners);
    if (links.decay) decay_ = track_of(stretches, *links.decay);
    if (links.loss) loss_ = track_of(stretches, *links.loss);
    if (links.decay && links.decay->step == 0) {
      Loaded<kArrays> block;
      load_decay(0, block);
      steady_decay_ = block.decay[0];
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      first_position_[lane] = static_cast<double>(stretches.first_positions[lane]);
    }
  }

  void load(int64_t first, Loaded<kArrays>& block) const {
    block.first_position = position_at(first);
    for (int n = 0; n < kArrays; ++n) values_[n].read(first, block.values[n]);
    if (!skips_nan_) mask_.read(first, block.kept);
    if (links_.has_resets()) load_resets(first, block.resets);
    if (steady_decay_) {
      block.decay.fill_with(*steady_decay_);
    } else if (links_.decay) {
      load_decay(first, block);
    }
  }

  // `kLanes` steps from `first` on, of the inputs that suit a `Straight` walk.
  template <class Own, int kDirection>
  [[nodiscard]] std::array<Step<1>, kLanes> square(int64_t first) const {
    const bool follows_winners = links_.winners.has_value();
    std::array<Reals, kLanes> values{};
    std::array<Reals, kLanes> winners{};
    std::array<Bits<Reals>, kLanes> resets{};
    values_[0].template read_square<kDirection>(first, values.data());
    if (Own::kResets && follows_winners) {
      winners_.template read_square<kDirection>(first, winners.data());
    } else if (Own::kResets) {
      resets_.template read_square<kDirection>(first, resets.data());
    }
    std::array<Step<1>, kLanes> steps{};
    for (int n = 0; n < kLanes; ++n) {
      const Reals position = position_at(first) + kDirection * n;
      steps[n] = {{values[n]},
                  Reals{} == 0,
                  follows_winners ? winners[n] == position : resets[n] != 0,
                  steady_decay_.value_or(Reals{}),
                  position};
    }
    return steps;
  }

  // The first step of a block from which on every lane meets a reset before step `stop`, or else 0.
  [[nodiscard]] int64_t before_last_resets(int64_t stop) const {
    if (!links_.has_resets()) return 0;
    FlagBlock flags;
    Bits<Reals> seen{};
    while (stop > 0 && !everywhere(seen != 0)) {
      load_resets(stop -= kSteps, flags);
      for (int64_t step = 0; step <= flags.last; ++step) seen |= flags[step];
    }
    return stop;
  }

  Stretches stretches;

 private:
  [[nodiscard]] Reals position_at(int64_t step) const {
    return first_position_ + static_cast<double>(step * stretches.direction);
  }

  void load_resets(int64_t first, FlagBlock& flags) const {
    if (links_.resets) return resets_.read(first, flags);
    Block winners;
    winners_.read_or_zero(first, winners);
    const auto direction = static_cast<double>(stretches.direction);
    Reals position = position_at(first);
    for (int64_t step = 0; step < kSteps; ++step, position += direction) {
      flags[step] = bit_cast<Bits<Reals>>(winners[step] == position);
    }
  }

  void load_decay(int64_t first, Loaded<kArrays>& block) const {
    decay_.read(first, block.decay);
    if (links_.loss) loss_.read(first, block.loss);
    for (int64_t step = 0; links_.loss && step <= block.decay.last; ++step) {
      block.decay[step] = exact(block.decay[step], block.loss.at(step));
    }
    // The decay of the very first element acts on nothing, and may be NaN.
    if (first == 0 && block.decay.last > 0 && !links_.act_after) {
      block.decay[0] = first_position_ == start_ ? all<Reals>(1) : block.decay[0];
    }
  }

  const Links<T>& links_;
  double start_;  // the position at which every series starts
  bool skips_nan_;
  std::array<Track<const T>, kArrays> values_;
  Track<const uint8_t> mask_;
  Track<const uint8_t> resets_;
  Track<const int32_t> winners_;
  Track<const T> decay_;
  Track<const T> loss_;
  Reals first_position_{};
  std::optional<Reals> steady_decay_;  // if it is the same at every step
};

constexpr double kTiny = std::numeric_limits<double>::min();

// What one step, or a stretch of them, does to all that came before it.
struct Link {
  Reals factor = all<Reals>(1);
  Flags<Reals> resets{};
  Flags<Reals> acts{};     // it has an element at which the decay did not wait
  Flags<Reals> forgets{};  // a factor was exactly 0

  void append(const Link& later) {
    factor *= later.factor;
    resets |= later.resets;
    acts |= later.acts;
    forgets |= later.factor == 0;
  }

  // The product of the factors, but with a tiny number of its sign if it has underflowed.
  [[nodiscard]] Reals product() const {
    const auto sign = bit_cast<Bits<Reals>>(factor) & (uint64_t{1} << 63);
    const auto tiny = bit_cast<Reals>(sign | bit_cast<uint64_t>(kTiny));
    return ((factor == 0) & (forgets == 0)) ? tiny : factor;
  }
};

// What is known of the elements so far.
template <class Monoid>
struct Running {
  Monoid merged;
  Tally<Reals> tally{};
  Reals waiting = all<Reals>(1);  // the decay that has been put off

  // Takes in the stretch that follows. `leading` is its decay up to the first step that acts.
  void append(const Link& link, Reals leading, const Running& later, double least_decay) {
    if constexpr (kAges<Monoid>) {
      Reals factor = link.product();
      if constexpr (Monoid::kHasFormula) {
        // The floor is for the gap between the two. Under the whole stretch, it would keep a spike
        // alive for ever. So would that of `product`, which only an infinite mean needs.
        const Reals gap = compounded(waiting, leading, least_decay);
        const Reals rest = leading > 0 ? gap / leading : all<Reals>(1);
        factor = kIsSecondMoment<Monoid> ? link.factor * rest : compounded(factor, rest, kTiny);
        factor = link.acts ? factor : all<Reals>(1);
        waiting = link.acts ? later.waiting : compounded(waiting, later.waiting, least_decay);
      }
      if constexpr (!Monoid::kHasFormula) {
        // A product of decays that has overflowed still leaves a sum of 0 at 0.
        factor = ((merged.total == 0) & (magnitude(factor) == kInfinity)) ? Reals{} : factor;
      }
      merged.age(factor);
      tally.cross *= factor * factor;
    }
    if constexpr (Monoid::kHasFormula) {
      tally.cross += later.tally.cross + 2 * merged.weight * later.merged.weight;
      tally.count += later.tally.count;
    }
    merged.merge(later.merged);
    *this = chosen(link.resets, later, *this);
  }
};

// What a loop knows of all its steps, so that it need not ask again in each.
template <bool kOwnDecays, bool kOwnResets>
struct Case {
  static constexpr bool kDecays = kOwnDecays;
  static constexpr bool kResets = kOwnResets;
};

// The rules of a walk, as plain values that stay in registers.
template <class Monoid>
struct Stepper {
  using State = Running<Monoid>;
  using Inputs = Loaded<Monoid::kArrays>;
  using Values = std::array<Reals, Monoid::kArrays>;

  bool has_resets;
  bool follows_winners;
  bool decays;
  bool act_after;
  bool holds_in_gaps;
  bool skips_nan;
  bool needs_cross;
  double least_decay;
  double direction;

  template <class T>
  Stepper(const Input<T>& input, const Links<T>& links, const Formula& formula)
      : has_resets(links.has_resets()),
        follows_winners(links.winners.has_value()),
        decays(links.decay.has_value()),
        act_after(links.act_after),
        holds_in_gaps(links.holds_in_gaps),
        skips_nan(input.skips_nan),
        needs_cross(decays && formula.ddof != 0),
        least_decay(links.least_decay),
        direction(links.reverse ? -1 : 1) {}

  [[nodiscard]] Flags<Reals> kept(const Values& values, Flags<Reals> mask) const {
    if constexpr (Monoid::kHasFormula) {
      const Reals other = values[Monoid::kSeries - 1];
      if (skips_nan) return (values[0] == values[0]) & (other == other);
    }
    return mask;
  }
  [[nodiscard]] Flags<Reals> kept(const Inputs& block, int64_t step) const {
    return skips_nan ? kept(block.at(step), Flags<Reals>{}) : block.kept.at(step) != 0;
  }

  // Calls `loop` with the `Case` of this walk.
  template <class Loop>
  auto in_its_case(Loop loop) const {
    if constexpr (kAges<Monoid>) {
      if (decays) return has_resets ? loop(Case<true, true>{}) : loop(Case<true, false>{});
    }
    return has_resets ? loop(Case<false, true>{}) : loop(Case<false, false>{});
  }

  // Moves `state` over a block. `visit(step, state, link)` sees it after each element, and is
  // returned. What it keeps by value stays in registers.
  template <class Visit>
  [[gnu::flatten, gnu::noinline]] Visit walk(State& kept_state, const Inputs& block,
                                             Visit kept_visit) const {
    return in_its_case([&](auto own) {
      using Own = decltype(own);
      const Stepper rules = *this;
      State state = kept_state;
      Visit visit = kept_visit;
      Step<Monoid::kArrays> now{};
      now.position = block.first_position;
      for (int64_t step = 0; step < kSteps; ++step, now.position += rules.direction) {
        now.values = block.at(step);
        now.kept = rules.kept(block, step);
        if (Own::kResets) now.resets = block.resets.at(step) != 0;
        if (Own::kDecays) now.decay = block.decay.at(step);
        rules.advance<Own>(state, now,
                           [&](const State& after, const Link& link) { visit(step, after, link); });
      }
      kept_state = state;
      return visit;
    });
  }

  // Moves `state` over one step. `visit(state, link)` sees it after the element.
  template <class Own, class Visit>
  void advance(State& state, const Step<Monoid::kArrays>& step, Visit visit) const {
    if constexpr (Monoid::kHasFormula) {
      constexpr bool kIsWeighted = Monoid::kArrays > Monoid::kSeries;
      const Reals weight = Monoid::weight_of(step.values, step.kept);
      const Link link = linked<Own>(state, step, kIsWeighted ? weight != 0 : step.kept);
      if (Own::kDecays && Monoid::kHasDdof && needs_cross) {
        const Reals twice = 2 * state.merged.weight;
        state.tally.cross += weight * (kIsWeighted ? twice + (weight - 1) : twice);
      }
      state.tally.count += step.kept ? all<Reals>(1) : Reals{};
      state.merged.add(step.values, step.kept, 0);
      visit(state, link);
    } else if (kAges<Monoid> && (Own::kDecays || Own::kResets) && act_after) {
      state.merged.add(step.values, step.kept, step.position);
      State shown = state;
      if (Own::kResets && follows_winners)
        shown.merged = chosen(step.resets, shown.merged, Monoid{});
      visit(shown, linked<Own>(state, step, step.kept));
    } else {
      const Link link = linked<Own>(state, step, step.kept);
      state.merged.add(step.values, step.kept, step.position);
      visit(state, link);
    }
  }

 private:
  // Applies the reset and the decay of one step.
  template <class Own>
  Link linked(State& state, const Step<Monoid::kArrays>& step, Flags<Reals> has_weight) const {
    Link link{all<Reals>(1), {}, Reals{} == 0, {}};
    if constexpr (Own::kDecays) {
      link.factor = step.decay;
      if constexpr (Monoid::kHasFormula) {
        const Reals so_far = compounded(state.waiting, step.decay, least_decay);
        link.acts = has_weight | ~(step.decay > (holds_in_gaps ? -1.0 : 0.0));
        state.waiting = link.acts ? all<Reals>(1) : so_far;
        link.factor = link.acts ? so_far : all<Reals>(1);
        if constexpr (Monoid::kHasDdof) state.tally.cross *= link.factor * link.factor;
      }
      state.merged.age(link.factor);
    }
    // This is a selection, and comes last, so that not even a decay that is NaN crosses it.
    if constexpr (Own::kResets) {
      link.resets = step.resets;
      state = chosen(link.resets, State{}, state);
    }
    return link;
  }
};

}  // namespace jaxops
