// The backward pass of running means, moments and products.
//
// It walks forward again, and keeps the state before each block. So it needs nothing from the
// forward pass. It then takes the blocks from the last to the first.
#pragma once

#include "prefixes.h"

namespace jaxops {

template <class T, class Monoid>
class WalkBack {
  using Pulled = typename Monoid::Pulled;
  using State = Running<Monoid>;
  using Steps = Loaded<Monoid::kArrays>;
  using Strip = typename Walk<T, Monoid>::Strip;
  using Gradients = std::array<Block, Monoid::kArrays + 1>;  // of the values, and then the decay

 public:
  explicit WalkBack(const Walk<T, Monoid>& walk)
      : walk_(walk), strips_(walk.strips()), blocks_(walk.blocks()) {}

  // `wanted` numbers the array of each gradient: those of the values in turn,
  // and then the decay.
  void pull(const Operand<T>& cotangent, const Output<T>& gradients,
            const std::vector<int>& wanted) const {
    if (strips_.chunks() == 1) {
      return strips_.each([&](int64_t first_vector, const Strip& strip) {
        const auto states = checkpoints(first_vector, strip,
                                        [&](size_t, int64_t, State& state, const Steps& block) {
                                          typename Blocks<Monoid>::Passing unused;
                                          blocks_.pass(state, block, unused);
                                        });
        walk_back(strip, states, nullptr, cotangent, gradients, wanted);
      });
    }
    // The walk forward also finds what each chunk asks of the elements before it.
    std::vector<Pulled> pulls(strips_.vectors());
    std::vector<Link> links(strips_.vectors());
    std::vector<std::vector<State>> states(strips_.vectors());
    strips_.each([&](int64_t first_vector, const Strip& strip) {
      Block g;
      states[first_vector] = checkpoints(
          first_vector, strip, [&](size_t vector, int64_t first, State& state, const Steps& block) {
            track_of(strip[vector].stretches, cotangent).read_or_zero(first, g);
            if (first == 0) pulls[first_vector + vector].centre = state.merged.centre();
            const auto plainly = [&](auto&... own) { pull_to_the_start(own..., block, g); };
            const auto calmly = [&](const auto& calm, auto&... own) {
              calm.pull_to_the_start(own..., g);
            };
            Pulled& total = pulls[first_vector + vector];
            Link& whole = links[first_vector + vector];
            is_by_weights(wanted)
                ? plainly(total, whole, state)
                : blocks_.by_lane(state, block, calmly, plainly, total, whole, state);
          });
    });
    // Each chunk then takes over what all the later ones ask.
    for (int64_t series = 0; series < strips_.series(); ++series) {
      Pulled later;
      for (int64_t chunk = strips_.chunks(); chunk-- > 0;) {
        const int64_t number = strips_.number_of(series, chunk);
        const Link link = of_chunk(links, number);
        Pulled own = of_chunk(pulls, number);
        set_chunk(pulls, number, later);
        later.age(link.product());
        own.add(chosen(link.resets, Pulled{}, later.about(own.centre)));
        later = own;
      }
    }
    strips_.each([&](int64_t first_vector, const Strip& strip) {
      walk_back(strip, states[first_vector], &pulls[first_vector], cotangent, gradients, wanted);
    });
  }

 private:
  // Whether the gradient of a weight or a decay is wanted.
  static bool is_by_weights(const std::vector<int>& wanted) {
    return wanted.back() >= Monoid::kSeries;
  }

  // The state of each vector before each block, and after the last, as `advance` moves it on.
  template <class Advance>
  [[nodiscard]] std::vector<State> checkpoints(int64_t first_vector, const Strip& strip,
                                               Advance advance) const {
    std::vector<State> states;
    states.reserve((ceil_div(strips_.length(), kSteps) + 1) * strip.size());
    while (states.size() < strip.size()) states.push_back(walk_.start_of(first_vector++));
    strips_.each_block(strip, [&](size_t vector, int64_t first, const Steps& block) {
      states.push_back(states[states.size() - strip.size()]);
      advance(vector, first, states.back(), block);
    });
    return states;
  }

  // Moves `state` over a block, and adds to `total` what its results ask of the chunks before.
  void pull_to_the_start(Pulled& total, Link& whole, State& state, const Steps& block,
                         const Block& g) const {
    const auto trail = blocks_.trail_of(state, block);
    const Formula formula = blocks_.formula;
    Pulled sum = total;
    Link link = whole;
    for (int64_t step = 0; step < kSteps; ++step) {
      link.append(trail.link(step));
      const State& now = trail.state(step + 1);
      Pulled own = now.merged.pull(g.steps[step], formula, now.tally).about(sum.centre);
      own.age(link.factor);
      sum.add(chosen(link.resets, Pulled{}, own));
    }
    total = sum;
    whole = link;
  }

  // Takes any pulls from after the end of each vector back to its start, and writes the gradients.
  void walk_back(const Strip& strip, const std::vector<State>& states, const Pulled* later,
                 const Operand<T>& cotangent, const Output<T>& gradients,
                 const std::vector<int>& wanted) const {
    const size_t blocks = states.size() / strip.size() - 1;
    PerVector<Pulled> pulls;
    PerVector<Track<const T>> cotangents;
    PerVector<ResultTracks<T>> writers;
    for (size_t vector = 0; vector < strip.size(); ++vector) {
      const Pulled from_later = later == nullptr ? Pulled{} : later[vector];
      pulls.add(from_later.about(states[blocks * strip.size() + vector].merged.centre()));
      cotangents.add(track_of(strip[vector].stretches, cotangent));
      writers.add(strip[vector].stretches, gradients);
    }
    Steps block;
    Block g;
    Gradients found{};
    for (size_t number = blocks; number-- > 0;) {
      const auto first = static_cast<int64_t>(number) * kSteps;
      for (size_t vector = 0; vector < strip.size(); ++vector) {
        strip[vector].load(first, block);
        cotangents[vector].read_or_zero(first, g);
        const State& start = states[number * strip.size() + vector];
        if constexpr (Monoid::kHasFormula) {
          pull_statistic(pulls[vector], start, block, g, found, is_by_weights(wanted));
        } else {
          pull_product(pulls[vector], start, block, g, found[0]);
        }
        for (size_t n = 0; n < wanted.size(); ++n) {
          writers[vector].values[n].write(first, found[wanted[n]]);
        }
      }
    }
  }

  // These two take the pull of all the later results back over a block, to the state before it.
  [[gnu::flatten]] void pull_product(Pulled& kept_pull, State start, const Steps& block,
                                     const Block& g, Block& found) const {
    Unset<std::array<std::array<Reals, 2>, kSteps>> slopes;
    blocks_.stepper.walk(start, block, [&](int64_t step, const State& now, const Link& /*link*/) {
      slopes.value[step] = now.merged.pull(g.steps[step], blocks_.formula, now.tally).slopes;
    });
    const bool has_resets = blocks_.stepper.has_resets;
    auto totals = kept_pull.slopes;
    for (int64_t step = kSteps; step-- > 0;) {
      for (int n = 0; n < 2; ++n) totals[n] += slopes.value[step][n];
      found[step] =
          block.kept.at(step) != 0 ? Monoid::gradient(totals, block.at(step)[0]) : Reals{};
      if (has_resets) totals = chosen(block.resets.at(step) == 0, totals, {});
    }
    kept_pull.slopes = totals;
  }

  void pull_statistic(Pulled& pull, const State& start, const Steps& block, const Block& g,
                      Gradients& found, bool by_weights) const {
    if (by_weights) return pull_block<true>(pull, start, block, g, found.data());
    const auto calmly = [&](const auto& calm, Pulled& own, Gradients& to) {
      calm.pull_back(own, start, g, to.data());
    };
    const auto plainly = [&](Pulled& own, Gradients& to) {
      pull_block<false>(own, start, block, g, to.data());
    };
    blocks_.by_lane(start, block, calmly, plainly, pull, found);
  }

  // The constant terms of a pull serve only the gradients of weights and decays, and are dropped
  // unless `kByWeights`.
  template <bool kByWeights>
  [[gnu::flatten]] void pull_block(Pulled& kept_pull, State start, const Steps& block,
                                   const Block& g, Block* found) const {
    constexpr int kSeries = Monoid::kSeries;
    const auto trail = blocks_.trail_of(start, block);
    const Formula formula = blocks_.formula;
    const Stepper<Monoid> rules = blocks_.stepper;
    Pulled pull = kept_pull;
    for (int64_t step = kSteps; step-- > 0;) {
      const State& state = trail.state(step + 1);
      const State& earlier = trail.state(step);
      const Link& link = trail.link(step);
      pull.add(state.merged.pull(g.steps[step], formula, state.tally));
      const Flags<Reals> kept = rules.kept(block, step);
      typename Pulled::Point x{};
      for (int s = 0; s < kSeries; ++s) x[s] = finite(block.values[s].at(step));
      const Pulled here = pull.about(x);
      const Reals weight = finite(Monoid::weight_of(block.at(step), kept));
      for (int s = 0; s < kSeries; ++s) found[s][step] = kept ? weight * here.slopes[s] : Reals{};
      if constexpr (kByWeights && Monoid::kArrays > kSeries) {
        // In a gap, the past has not been aged yet, so a new weight counts for more beside it.
        const Reals boost = 1 / (state.waiting > 0x1p-126 ? state.waiting : all<Reals>(0x1p-126));
        found[kSeries][step] = kept ? (here.constant + here.square * boost) * boost : Reals{};
      }
      if constexpr (kByWeights || Monoid::kProducts > 0) pull = pull.about(earlier.merged.centre());
      pull.age(link.factor);
      if (rules.has_resets) pull = chosen(link.resets, Pulled{pull.centre}, pull);
      if constexpr (kByWeights) {
        found[Monoid::kArrays][step] =
            rules.decays ? by_decay(pull, earlier, block.decay.at(step)) : Reals{};
      } else {
        pull.constant = pull.square = Reals{};
      }
    }
    kept_pull = pull;
  }

  // A decay scales the weights of all the earlier elements, so it adds up their gradients.
  static Reals by_decay(const Pulled& pull, const State& earlier, Reals decay) {
    const Reals weight = finite(earlier.merged.weight);
    const auto spreads = earlier.merged.spreads();
    Reals mean = pull.constant;
    for (int p = 0; p < Monoid::kProducts; ++p) mean += pull.curvatures[p] * spreads[p];
    const Reals total =
        weight * mean + 2 * pull.square * (weight * weight - finite(earlier.tally.cross));
    return ((decay > 0) & (weight != 0)) ? total / decay : Reals{};
  }

  const Walk<T, Monoid>& walk_;
  const Strips<T, Monoid::kArrays>& strips_;
  const Blocks<Monoid>& blocks_;
};

}  // namespace jaxops
