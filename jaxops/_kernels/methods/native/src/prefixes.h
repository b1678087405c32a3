// Merging prefixes, with resets and decay.
//
// If a series is cut into chunks, a first walk merges each, which tells the next where to start.
#pragma once

#include "blocks.h"
#include "straight.h"
#include "strips.h"

namespace jaxops {

template <class T, class Monoid>
class Walk {
 public:
  using State = Running<Monoid>;
  using Strip = typename Strips<T, Monoid::kArrays>::Strip;
  using Steps = Loaded<Monoid::kArrays>;

  Walk(Pool& pool, const Input<T>& input, const Links<T>& links, const Formula& formula)
      : strips_(pool, input, links),
        blocks_{{input, links, formula}, formula},
        straight_(input, links, blocks_.stepper) {
    if (strips_.chunks() > 1 && !find_starts()) strips_.keep_each_series_whole();
  }

  [[nodiscard]] const auto& strips() const { return strips_; }
  [[nodiscard]] const auto& blocks() const { return blocks_; }

  // The state of a vector before its first step.
  [[nodiscard]] State start_of(int64_t vector) const {
    return strips_.chunks() == 1 ? State{} : starts_[vector];
  }

  void write_to(const Output<T>& output) const {
    strips_.each([&](int64_t first_vector, const Strip& strip) {
      PerVector<State> states;
      PerVector<ResultTracks<T>> tracks;
      for (const auto& inputs : strip) {
        states.add(start_of(first_vector++));
        tracks.add(inputs.stretches, output);
      }
      Unset<std::array<Block, kMostResults>> results;
      const auto visit = [&](size_t vector, int64_t first, const Steps& block) {
        blocks_.find_results(states[vector], block, results.value.data());
        tracks[vector].write(first, results.value.data());
      };
      strips_.each_block(strip, visit, straight_.write(states[0], strip[0], tracks[0]));
    });
  }

 private:
  using Passing = typename Blocks<Monoid>::Passing;

  // Merging takes the larger of two scales, however little weight a decay has left with that one.
  [[nodiscard]] bool would_lose_digits(const Monoid& earlier, const Monoid& later) const {
    if constexpr (kIsSecondMoment<Monoid> && std::is_same_v<T, double>) {
      for (int s = 0; s < Monoid::kSeries && blocks_.stepper.decays; ++s) {
        if (earlier.scale(s)[0] > later.scale(s)[0] && later.weight[0] != 0) return true;
      }
    }
    return false;
  }

  // It fails if the chunks cannot be merged accurately.
  [[nodiscard]] bool find_starts() {
    starts_.resize(strips_.vectors());
    std::vector<State> totals(strips_.vectors());
    std::vector<Passing> links(strips_.vectors());
    strips_.each([&](int64_t first_vector, const Strip& strip) {
      // Threads that kept writing to neighbouring entries would fight over a line of the cache.
      PerVector<State> own;
      PerVector<Passing> passed;
      int64_t start = strips_.length();  // what precedes a reset does not matter to the next chunk
      for (const auto& inputs : strip) {
        own.add();
        passed.add();
        start = std::min(start, inputs.before_last_resets(strips_.length()));
      }
      const auto visit = [&](size_t vector, int64_t /*first*/, const Steps& block) {
        blocks_.pass(own[vector], block, passed[vector]);
      };
      strips_.each_block(strip, visit, straight_.pass(own[0], strip[0], start, passed[0]));
      for (size_t vector = 0; vector < strip.size(); ++vector) {
        totals[first_vector + vector] = own[vector];
        links[first_vector + vector] = passed[vector];
      }
    });
    for (int64_t series = 0; series < strips_.series(); ++series) {
      State state;
      for (int64_t chunk = 0; chunk < strips_.chunks(); ++chunk) {
        const int64_t number = strips_.number_of(series, chunk);
        const auto [link, leading] = of_chunk(links, number);
        set_chunk(starts_, number, state);
        if (chunk + 1 == strips_.chunks()) break;
        const State total = of_chunk(totals, number);
        if (would_lose_digits(state.merged, total.merged)) return false;
        state.append(link, leading, total, blocks_.stepper.least_decay);
      }
    }
    return true;
  }

  Strips<T, Monoid::kArrays> strips_;
  Blocks<Monoid> blocks_;
  Straight<T, Monoid> straight_;
  std::vector<State> starts_;
};

}  // namespace jaxops
