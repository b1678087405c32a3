// What a walk along prefixes may want of one block of steps, by the calm way or the plain one.
#pragma once

#include "calm.h"

namespace jaxops {

template <class Monoid>
struct Blocks {
  using State = Running<Monoid>;
  using Steps = Loaded<Monoid::kArrays>;

  Stepper<Monoid> stepper;
  Formula formula;

  // The state before and after each step of a block, and the link of each.
  struct Trail {
    std::array<Unset<State>, kSteps + 1> states;
    std::array<Unset<Link>, kSteps> links;

    [[nodiscard]] const State& state(int64_t steps) const { return states[steps].value; }
    [[nodiscard]] const Link& link(int64_t step) const { return links[step].value; }
  };

  // Moves `state` over a block.
  [[gnu::noinline]] Trail trail_of(State& state, const Steps& block) const {
    Trail trail;
    trail.states[0].value = state;
    stepper.walk(state, block, [&trail](int64_t step, const State& now, const Link& link) {
      trail.states[step + 1].value = now;
      // As a whole, GCC would build the link in memory and copy it in pieces, five times slower.
      trail.links[step].value.factor = link.factor;
      trail.links[step].value.resets = link.resets;
      trail.links[step].value.acts = link.acts;
    });
    return trail;
  }

  // Changes some structs of vectors by `calmly(calm_block, changed...)` in the lanes that are calm,
  // and by `plainly(changed...)` in the others. So no series depends on which share its vector.
  template <class Calmly, class Plainly, class... Changed>
  void by_lane(const State& state, const Steps& block, Calmly calmly, Plainly plainly,
               Changed&... changed) const {
    if constexpr (kMayBeCalm<Monoid>) {
      const CalmBlock<Monoid> calm(stepper, formula, block);
      const Flags<Reals> are_calm = calm.calm_lanes(state);
      if (everywhere(are_calm)) return calmly(calm, changed...);
      const auto both = [&](Changed... copies) {
        calmly(calm, copies...);
        plainly(changed...);
        ((changed = chosen(are_calm, copies, changed)), ...);
      };
      if (!everywhere(~are_calm)) return both(changed...);
    }
    plainly(changed...);
  }

  // Walks over a block, and stores the result or the parts after each step.
  void find_results(State& state, const Steps& block, Block* results) const {
    const auto store = [results](int64_t step, const auto& found) {
      static_assert(std::tuple_size_v<std::decay_t<decltype(found)>> <= kMostResults);
      for (size_t n = 0; n < found.size(); ++n) results[n][step] = found[n];
    };
    if constexpr (!Monoid::kHasFormula) {
      stepper.walk(state, block, [=](int64_t step, const State& now, const Link&) {
        store(step, now.merged.parts());
      });
    } else if (formula.wants_parts) {
      const Trail trail = trail_of(state, block);
      for (int64_t step = 0; step < kSteps; ++step) {
        store(step, trail.state(step + 1).merged.parts(formula, trail.state(step + 1).tally));
      }
    } else {
      const auto plainly = [&](State& own, Block& found) {
        stepper.walk(own, block,
                     [&found, formula = formula](int64_t step, const State& now, const Link&) {
                       found[step] = now.merged.result(formula, now.tally);
                     });
      };
      by_lane(
          state, block, [](const auto& calm, auto&... own) { calm.find_results(own...); }, plainly,
          state, results[0]);
    }
  }

  // The link of all the steps so far, and their decay up to the first that acts.
  struct Passing {
    Link whole;
    Reals leading = all<Reals>(1);

    void operator()(int64_t /*step*/, const State& /*state*/, const Link& link) {
      if (Monoid::kHasFormula) leading = whole.acts ? leading : link.factor;
      whole.append(link);
    }
  };

  // Moves `state` over a block.
  void pass(State& state, const Steps& block, Passing& passed) const {
    by_lane(
        state, block,
        [](const auto& calm, State& own, Passing& so_far) { calm.pass(own, so_far.whole); },
        [&](State& own, Passing& so_far) { so_far = stepper.walk(own, block, so_far); }, state,
        passed);
  }
};

}  // namespace jaxops
