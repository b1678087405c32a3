// Merging prefixes, with resets and decay.
//
// Each lane of a vector walks along one series. With few series, each is cut into *chunks* to fill
// the lanes and the threads. A first walk then merges each chunk, which tells the next where to
// start.
#pragma once

#include "calm.h"

namespace jaxops {

template <class T, class Monoid>
class Walk {
 public:
  using State = Running<Monoid>;
  using Strip = std::vector<Inputs<T, Monoid::kArrays>>;
  using Steps = Loaded<Monoid::kArrays>;

  Walk(Pool& pool, const Input<T>& input, const Links<T>& links, const Formula& formula)
      : pool_(pool), input_(input), links_(links), formula_(formula), stepper_(links, formula) {
    cut_into(length_of_a_chunk(input.rows * input.columns, input.length));
    if (chunks_ > 1 && !find_starts()) cut_into(input.length);
  }

  void write_to(const Output<T>& output) const {
    in_strips([&](int64_t first_vector, const Strip& strip) {
      std::vector<State> states = starts_of(first_vector, strip.size());
      std::vector<Writer> writers;
      for (const auto& inputs : strip) writers.emplace_back(inputs.stretches, output);
      std::array<Block, kMostResults> results{};
      each_block(strip, [&](size_t vector, int64_t first, const Steps& block) {
        find_results(states[vector], block, results.data());
        writers[vector].write(first, results.data());
      });
    });
  }

 protected:
  using Writer = ResultTracks<T>;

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
    stepper_.walk(state, block, [&trail](int64_t step, const State& now, const Link& link) {
      trail.states[step + 1].value = now;
      // As a whole, GCC would build the link in memory and copy it in pieces, five times slower.
      trail.links[step].value.factor = link.factor;
      trail.links[step].value.resets = link.resets;
      trail.links[step].value.acts = link.acts;
    });
    return trail;
  }

  void cut_into(int64_t length) {
    length_ = length;
    chunks_ = ceil_div(input_.length, length);
    count_ = input_.rows * chunks_ * input_.columns;
    vectors_ = ceil_div(count_, kLanes);
  }

  // It depends on the shape alone, and so the results do too. A chunk is whole blocks, so only the
  // last of a series walks past its end. Their number is odd, or the lanes would all be at
  // addresses that map to one set of the cache.
  static int64_t length_of_a_chunk(int64_t series, int64_t length) {
    constexpr int64_t kEnoughSeries = 8;
    constexpr int64_t kWantedChunks = 32;
    constexpr int64_t kShortestChunk = 256;
    if (series >= kEnoughSeries) return length;
    const int64_t chunks = std::clamp<int64_t>(length / kShortestChunk, 1, kWantedChunks / series);
    return (ceil_div(length, chunks * kSteps) | 1) * kSteps;
  }

  // Changes some structs of vectors by `calmly(calm_block, changed...)` in the lanes that are calm,
  // and by `plainly(changed...)` in the others. So no series depends on which share its vector.
  template <class Calmly, class Plainly, class... Changed>
  void by_lane(const State& state, const Steps& block, Calmly calmly, Plainly plainly,
               Changed&... changed) const {
    if constexpr (kMayBeCalm<Monoid>) {
      const CalmBlock<Monoid> calm(stepper_, formula_, block);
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
      stepper_.walk(state, block, [=](int64_t step, const State& now, const Link&) {
        store(step, now.merged.parts());
      });
      for (int64_t step = 0; links_.winners && step < kSteps; ++step) {
        results[0][step] = block.resets.steps[step] != 0 ? results[0][step] : Reals{};
      }
    } else if (formula_.wants_parts) {
      const Trail trail = trail_of(state, block);
      for (int64_t step = 0; step < kSteps; ++step) {
        store(step, trail.state(step + 1).merged.parts(formula_, trail.state(step + 1).tally));
      }
    } else {
      const auto plainly = [&](State& own, Block& found) {
        stepper_.walk(own, block,
                      [&found, formula = formula_](int64_t step, const State& now, const Link&) {
                        found[step] = now.merged.result(formula, now.tally);
                      });
      };
      by_lane(
          state, block, [](const auto& calm, auto&... own) { calm.find_results(own...); }, plainly,
          state, results[0]);
    }
  }

  // Calls `body(first_vector, strip)`. A *strip* is vectors of neighbouring columns, which take
  // their blocks in turn so that memory is read in order.
  template <class Body>
  void in_strips(Body body) const {
    const int64_t width = std::clamp<int64_t>(input_.columns / (2 * kLanes), 1, 32);
    in_parallel(pool_, ceil_div(vectors_, width), width * kLanes * length_,
                [&](int64_t begin, int64_t end) {
                  Strip strip;
                  for (int64_t first = begin * width; first < std::min(vectors_, end * width);
                       first += width) {
                    strip.clear();
                    for (int64_t vector = first; vector < std::min(vectors_, first + width);
                         ++vector) {
                      const Series series(vector * kLanes, chunks_, input_.columns);
                      strip.emplace_back(Stretches(series, count_ - vector * kLanes, length_,
                                                   input_.length, links_.reverse),
                                         input_, links_);
                    }
                    body(first, strip);
                  }
                });
  }

  template <class Visit>
  void each_block(const Strip& strip, Visit visit, int64_t start = 0) const {
    Steps block;
    for (int64_t first = start; first < std::min(length_, input_.length); first += kSteps) {
      for (size_t vector = 0; vector < strip.size(); ++vector) {
        strip[vector].load(first, block);
        visit(vector, first, block);
      }
    }
  }

  [[nodiscard]] std::vector<State> starts_of(int64_t first_vector, size_t count) const {
    if (chunks_ == 1) return std::vector<State>(count);
    return {starts_.begin() + first_vector,
            starts_.begin() + first_vector + static_cast<int64_t>(count)};
  }

  // The chunks of a series lie in different lanes. These two move one to and from all the lanes.
  template <class Struct>
  [[nodiscard]] static Struct of_chunk(const std::vector<Struct>& vectors, int64_t number) {
    auto fields = bit_cast<Fields<Bits<Reals>, Struct>>(vectors[number / kLanes]);
    for (auto& field : fields) field = Bits<Reals>{} + field[number % kLanes];
    return bit_cast<Struct>(fields);
  }

  template <class Struct>
  static void set_chunk(std::vector<Struct>& vectors, int64_t number, const Struct& value) {
    Flags<Reals> is_own{};
    is_own[number % kLanes] = -1;
    vectors[number / kLanes] = chosen(is_own, value, vectors[number / kLanes]);
  }

  // The number of a chunk among those of all the series.
  [[nodiscard]] int64_t number_of(int64_t series, int64_t chunk) const {
    return (series / input_.columns * chunks_ + chunk) * input_.columns + series % input_.columns;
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
        [&](State& own, Passing& so_far) { so_far = stepper_.walk(own, block, so_far); }, state,
        passed);
  }

  // Merging takes the larger of two scales, however little weight a decay has left with that one.
  bool would_lose_digits(const Monoid& earlier, const Monoid& later) const {
    if constexpr (Monoid::kHasFormula && std::is_same_v<T, double>) {
      if constexpr (Monoid::kProducts > 0) {
        for (int s = 0; s < Monoid::kSeries && stepper_.decays; ++s) {
          if (earlier.scale(s)[0] > later.scale(s)[0] && later.weight[0] != 0) return true;
        }
      }
    }
    return false;
  }

  // It fails if the chunks cannot be merged accurately.
  [[nodiscard]] bool find_starts() {
    starts_.resize(vectors_);
    std::vector<State> totals(vectors_);
    std::vector<Passing> links(vectors_);
    in_strips([&](int64_t first_vector, const Strip& strip) {
      // Threads that kept writing to neighbouring entries would fight over a line of the cache.
      std::vector<State> own(strip.size());
      std::vector<Passing> passed(strip.size());
      int64_t start = length_;  // what comes before a reset does not matter to the next chunk
      for (const auto& inputs : strip) start = std::min(start, inputs.before_last_resets(length_));
      const auto visit = [&](size_t vector, int64_t /*first*/, const Steps& block) {
        pass(own[vector], block, passed[vector]);
      };
      each_block(strip, visit, start);
      std::copy(own.begin(), own.end(), totals.begin() + first_vector);
      std::copy(passed.begin(), passed.end(), links.begin() + first_vector);
    });
    for (int64_t series = 0; series < count_ / chunks_; ++series) {
      State state;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const int64_t number = number_of(series, chunk);
        const auto [link, leading] = of_chunk(links, number);
        set_chunk(starts_, number, state);
        if (chunk + 1 == chunks_) break;
        const State total = of_chunk(totals, number);
        if (would_lose_digits(state.merged, total.merged)) return false;
        state.append(link, leading, total, links_.least_decay);
      }
    }
    return true;
  }

  Pool& pool_;
  const Input<T>& input_;
  const Links<T>& links_;
  Formula formula_;
  Stepper<Monoid> stepper_;
  int64_t length_ = 0;  // of a chunk
  int64_t chunks_ = 0;
  int64_t count_ = 0;  // of the chunks of all the series
  int64_t vectors_ = 0;
  std::vector<State> starts_;
};

}  // namespace jaxops
