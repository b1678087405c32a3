// Merging prefixes, with resets and decay, and the backward pass of their means and moments.
//
// Each lane of a vector walks along one series. With few series, each is cut into *chunks* to fill
// the lanes and the threads. A first walk then merges each chunk, which tells the next where to
// start.
#pragma once

#include <optional>

#include "monoids.h"
#include "tracks.h"

namespace jaxops {

// What ties each element to those before it. `core/decays.py` explains the loss.
template <class T>
struct Links {
  std::optional<Operand<uint8_t>> resets;
  std::optional<Operand<T>> decay;
  std::optional<Operand<T>> loss;
  bool reverse;
  // The links act after their own element, not before it. A transposed sum needs that.
  bool act_after;
  // For a mean or a moment, decay waits in a gap. `across_gaps` in `methods/prefixes.py` says why.
  bool holds_in_gaps;
  double least_decay;
};

template <class Monoid, class = void>
constexpr bool kAges = false;
template <class Monoid>
constexpr bool kAges<Monoid, std::void_t<decltype(&Monoid::age)>> = true;

// A product of decays, which does not underflow to 0. That would turn an infinite sum into NaN.
inline Reals compounded(Reals a, Reals b, double least = 0x1p-1000) {
  const Reals product = a * b;
  const Flags<Reals> is_lost = (magnitude(product) < least) & (a != 0) & (b != 0);
  return is_lost ? (((a < 0) ^ (b < 0)) ? all<Reals>(-least) : all<Reals>(least)) : product;
}

// The inputs of a vector, a block at a time.
template <class T, int kArrays>
class Steps {
 public:
  Steps(const Stretches& stretches, const Input<T>& input, const Links<T>& links)
      : stretches(stretches), links_(links), mask_(track_of(stretches, input.mask)) {
    for (int n = 0; n < kArrays; ++n) values_[n] = track_of(stretches, input.values[n]);
    if (links.resets) resets_ = track_of(stretches, *links.resets);
    if (links.decay) decay_ = track_of(stretches, *links.decay);
    if (links.loss) loss_ = track_of(stretches, *links.loss);
  }

  struct Loaded {
    std::array<Block, kArrays> values;
    Block kept;
    Block resets;
    Block decay;
    Block loss;

    [[nodiscard]] std::array<Reals, kArrays> at(int64_t step) const {
      std::array<Reals, kArrays> found{};
      for (int n = 0; n < kArrays; ++n) found[n] = values[n][step];
      return found;
    }
  };

  // Past the end of its stretch, a lane gets elements that change nothing.
  void load(int64_t first, Loaded& block) const {
    for (int n = 0; n < kArrays; ++n) values_[n].read(first, 0, block.values[n]);
    mask_.read(first, 0, block.kept);
    if (links_.resets) resets_.read(first, 0, block.resets);
    if (links_.decay) decay_.read(first, 1, block.decay);
    if (!links_.loss) return;
    loss_.read(first, 0, block.loss);
    for (int64_t step = 0; step < kSteps; ++step) {
      const Reals size = 1 - block.loss[step];
      const Reals exact = block.decay[step] < 0 ? -size : size;
      block.decay[step] = magnitude(block.loss[step]) < 0.25 ? exact : block.decay[step];
    }
  }

  [[nodiscard]] Reals position(int64_t step) const {
    Reals found{};
    for (int lane = 0; lane < kLanes; ++lane)
      found[lane] = static_cast<double>(stretches.first_positions[lane]);
    return found + static_cast<double>(step * stretches.direction);
  }

  Stretches stretches;

 private:
  const Links<T>& links_;
  std::array<Track<const T>, kArrays> values_;
  Track<const uint8_t> mask_;
  Track<const uint8_t> resets_;
  Track<const T> decay_;
  Track<const T> loss_;
};

// What is known of the elements so far.
template <class Monoid>
struct Running {
  Monoid merged;
  Reals count{};
  Reals cross{};                  // W^2 - V, of which `Tally` explains the terms
  Reals waiting = all<Reals>(1);  // the decay that has been put off
  Reals is_started{};  // 1 once there has been a step, before which a decay acts on nothing

  [[nodiscard]] Tally<Reals> tally(const Formula& formula, Reals weight) const {
    if (!formula.decays || formula.ddof == 0) return {count, Reals{}};
    return {count, cross / (weight == 0 ? all<Reals>(1) : weight * weight)};
  }

  void age(Reals factor) {
    if constexpr (kAges<Monoid>) merged.age(factor);
    cross *= factor * factor;
  }
};

// What a stretch of elements does to all that came before it.
struct Link {
  Reals factor = all<Reals>(1);
  Flags<Reals> resets{};
  Flags<Reals> acts{};  // it has an element at which the decay did not wait

  void append(const Link& later) {
    factor = compounded(factor, later.factor);
    resets |= later.resets;
    acts |= later.acts;
  }
};

template <class T, class Monoid>
class Walk {
 public:
  using State = Running<Monoid>;
  using Inputs = Steps<T, Monoid::kArrays>;
  using Loaded = typename Inputs::Loaded;

  Walk(Pool& pool, const Input<T>& input, const Links<T>& links)
      : pool_(pool),
        input_(input),
        links_(links),
        chunks_(chunks_of(input.rows * input.columns, input.length)),
        length_(ceil_div(input.length, chunks_)),
        count_(input.rows * chunks_ * input.columns),
        vectors_(ceil_div(count_, kLanes)),
        starts_(chunks_ > 1 ? vectors_ : 0) {
    if (chunks_ > 1) find_starts();
  }

  void write_to(const Output<T>& output) const {
    in_strips([&](int64_t first_vector, const std::vector<Inputs>& strip) {
      std::vector<State> states = starts_of(first_vector, strip.size());
      std::vector<Writer> writers;
      for (const Inputs& inputs : strip) writers.emplace_back(inputs.stretches, output);
      std::vector<Block> results(output.results.size());
      const Formula formula = output.formula;
      each_block(strip, [&](size_t vector, int64_t first, const Loaded& block) {
        states[vector] =
            walked(states[vector], strip[vector], first, block,
                   [&](int64_t step, const State& state, const Link&) {
                     const auto tally = [&](const auto& merged) {
                       return state.tally(formula, merged.weight);
                     };
                     results_of(state.merged, formula, tally, [&](const auto& found) {
                       for (size_t n = 0; n < found.size() && (n == 0 || n < results.size()); ++n)
                         results[n][step] = found[n];
                     });
                   });
        writers[vector].write(first, results);
      });
    });
  }

  // The backward pass. `wanted` numbers the array of each gradient: those of the values in turn,
  // and then the decay. It walks forward again, so it needs nothing from the forward pass.
  void pull(const Operand<T>& cotangent, const Output<T>& gradients,
            const std::vector<int>& wanted) const {
    using Pulled = Pull<Reals, Monoid::kSeries>;
    const int64_t blocks = ceil_div(length_, kSteps);
    std::vector<Pulled> pulls(chunks_ > 1 ? vectors_ : 0);
    std::vector<Link> links(pulls.size());
    std::vector<std::vector<State>> kept_states(pulls.size());

    const auto walk_back = [&](bool writes) {
      in_strips([&](int64_t first_vector, const std::vector<Inputs>& strip) {
        // The state before each block, and after the last. Chunks keep theirs for the second walk.
        std::vector<State> own;
        std::vector<State>& states = chunks_ > 1 ? kept_states[first_vector] : own;
        if (states.empty()) {
          states = starts_of(first_vector, strip.size());
          states.reserve((blocks + 1) * strip.size());
          each_block(strip, [&](size_t vector, int64_t first, const Loaded& block) {
            const State state = states[states.size() - strip.size()];
            states.push_back(walked(state, strip[vector], first, block,
                                    [](int64_t, const State&, const Link&) {}));
          });
        }
        std::vector<Pulled> pull(strip.size());
        std::vector<Link> whole(strip.size());
        std::vector<Track<const T>> cotangents;
        std::vector<Writer> writers;
        for (size_t vector = 0; vector < strip.size(); ++vector) {
          const auto end = states[blocks * strip.size() + vector].merged.centre();
          pull[vector] =
              chunks_ > 1 && writes ? pulls[first_vector + vector].about(end) : Pulled{end};
          cotangents.push_back(track_of(strip[vector].stretches, cotangent));
          writers.emplace_back(strip[vector].stretches, gradients);
        }
        Loaded
            block;  // NOLINT(cppcoreguidelines-pro-type-member-init): only what is loaded is read
        Block g{};
        std::array<Block, Monoid::kArrays + 1> found{};
        for (int64_t number = blocks; number-- > 0;) {
          for (size_t vector = 0; vector < strip.size(); ++vector) {
            strip[vector].load(number * kSteps, block);
            cotangents[vector].read(number * kSteps, 0, g);
            pull_block(pull[vector], whole[vector], states[number * strip.size() + vector],
                       strip[vector], number * kSteps, block, g, gradients.formula,
                       writes ? found.data() : nullptr);
            for (size_t n = 0; n < wanted.size() && writes; ++n)
              writers[vector].values[n].write(number * kSteps, found[wanted[n]]);
          }
        }
        if (writes) return;
        std::copy(pull.begin(), pull.end(), pulls.begin() + first_vector);
        std::copy(whole.begin(), whole.end(), links.begin() + first_vector);
      });
    };

    // A first walk finds what each chunk asks of those before it, which tells them where to start.
    if (chunks_ > 1) walk_back(false);
    for (int64_t series = 0; chunks_ > 1 && series < count_ / chunks_; ++series) {
      Pulled later;
      for (int64_t chunk = chunks_; chunk-- > 0;) {
        const int64_t number = number_of(series, chunk);
        const Link link = of_chunk(links, number);
        Pulled own = of_chunk(pulls, number);
        set_chunk(pulls, number, later);
        later.age(link.factor);
        own.add(chosen(link.resets, Pulled{}, later.about(own.centre)));
        later = own;
      }
    }
    walk_back(true);
  }

 private:
  struct Writer {
    Writer(const Stretches& stretches, const Output<T>& output) {
      for (const Result<T>& result : output.results) {
        if (result.values != nullptr) values.push_back(track_of(stretches, output, result.values));
        if (result.integers != nullptr)
          integers.push_back(track_of(stretches, output, result.integers));
      }
    }

    // Any results that are integers come last.
    void write(int64_t first, const std::vector<Block>& results) const {
      for (size_t n = 0; n < values.size(); ++n) values[n].write(first, results[n]);
      for (size_t n = 0; n < integers.size(); ++n)
        integers[n].write(first, results[values.size() + n]);
    }

    std::vector<Track<T>> values;
    std::vector<Track<int32_t>> integers;
  };

  // It depends on the shape alone, and so the results do too.
  static int64_t chunks_of(int64_t series, int64_t length) {
    constexpr int64_t kEnoughSeries = 16;
    constexpr int64_t kWantedChunks = 32;
    constexpr int64_t kShortestChunk = 256;
    if (series >= kEnoughSeries) return 1;
    return std::clamp<int64_t>(length / kShortestChunk, 1, kWantedChunks / series);
  }

  // Calls `body(first_vector, strip)`. A *strip* is vectors of neighbouring columns, which take
  // their blocks in turn so that memory is read in order.
  template <class Body>
  void in_strips(Body body) const {
    const int64_t width = std::clamp<int64_t>(input_.columns / (2 * kLanes), 1, 16);
    in_parallel(pool_, ceil_div(vectors_, width), width * kLanes * length_,
                [&](int64_t begin, int64_t end) {
                  std::vector<Inputs> strip;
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
  void each_block(const std::vector<Inputs>& strip, Visit visit) const {
    Loaded block;  // NOLINT(cppcoreguidelines-pro-type-member-init): only what is loaded is read
    for (int64_t first = 0; first < length_; first += kSteps) {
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

  // Applies the reset and the decay of one step.
  [[gnu::always_inline]] Link linked(State& state, const Loaded& block, int64_t step) const {
    Link link{all<Reals>(1), {}, Reals{} == 0};
    if (links_.resets) {
      link.resets = block.resets[step] != 0;
      state = chosen(link.resets, State{}, state);
    }
    if constexpr (kAges<Monoid>) {
      if (!links_.decay) return link;
      link.factor = state.is_started == 0 ? all<Reals>(1) : block.decay[step];
      if constexpr (Monoid::kHasFormula) {
        const Reals so_far = compounded(state.waiting, link.factor, links_.least_decay);
        const Flags<Reals> is_gap = Monoid::weight_of(block.at(step), block.kept[step] != 0) == 0;
        const Flags<Reals> waits = is_gap & (links_.holds_in_gaps ? so_far >= 0 : so_far > 0);
        state.waiting = waits ? so_far : all<Reals>(1);
        link.factor = waits ? all<Reals>(1) : so_far;
        link.acts = waits == 0;
      }
      state.age(link.factor);
    }
    return link;
  }

  // The state after a block. `visit(step, state, link)` sees it after each element.
  template <class Visit>
  [[nodiscard, gnu::flatten]] State walked(State state, const Inputs& inputs, int64_t first,
                                           const Loaded& block, Visit visit) const {
    const Reals start = inputs.position(first);
    const auto direction = static_cast<double>(inputs.stretches.direction);
    for (int64_t step = 0; step < kSteps; ++step) {
      const Flags<Reals> kept = block.kept[step] != 0;
      if constexpr (Monoid::kHasFormula) {
        const Link link = linked(state, block, step);
        const Reals weight = Monoid::weight_of(block.at(step), kept);
        state.cross += weight * (2 * state.merged.weight + (weight - 1));
        state.count += kept ? all<Reals>(1) : Reals{};
        state.merged.add(block.at(step), kept, 0);
        state.is_started = all<Reals>(1);
        visit(step, state, link);
      } else if (links_.act_after) {
        state.merged.add(block.at(step), kept, 0.0);
        state.is_started = all<Reals>(1);
        const State before = state;
        visit(step, before, linked(state, block, step));
      } else {
        const Link link = linked(state, block, step);
        state.merged.add(block.at(step), kept, start + direction * static_cast<double>(step));
        state.is_started = all<Reals>(1);
        visit(step, state, link);
      }
    }
    return state;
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

  void find_starts() {
    std::vector<State> totals(vectors_);
    std::vector<Link> links(vectors_);
    for (State& total : totals) total.is_started = all<Reals>(1);
    for (int64_t series = 0; series < count_ / chunks_; ++series)
      set_chunk(totals, number_of(series, 0), State{});
    in_strips([&](int64_t first_vector, const std::vector<Inputs>& strip) {
      each_block(strip, [&](size_t vector, int64_t first, const Loaded& block) {
        State& total = totals[first_vector + vector];
        Link whole = links[first_vector + vector];
        total = walked(total, strip[vector], first, block,
                       [&](int64_t, const State&, const Link& link) {
                         if (links_.decay) return whole.append(link);
                         whole.resets |= link.resets;
                       });
        links[first_vector + vector] = whole;
      });
    });
    for (int64_t series = 0; series < count_ / chunks_; ++series) {
      State state;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const int64_t number = number_of(series, chunk);
        set_chunk(starts_, number, state);
        state = joined(state, of_chunk(links, number), of_chunk(totals, number));
      }
    }
  }

  [[nodiscard]] State joined(State state, const Link& link, const State& later) const {
    if (links_.decay) {
      state.age(link.acts ? compounded(state.waiting, link.factor) : all<Reals>(1));
      state.waiting = link.acts ? later.waiting : compounded(state.waiting, later.waiting);
    }
    if constexpr (Monoid::kHasFormula) {
      state.cross += later.cross + 2 * state.merged.weight * later.merged.weight;
    }
    state.count += later.count;
    state.is_started = later.is_started;
    state.merged.merge(later.merged);
    return chosen(link.resets, later, state);
  }

  // The pull of all the later results, taken back over a block to the state before it.
  template <class Pulled>
  [[gnu::flatten]] void pull_block(Pulled& pull, Link& whole, const State& start,
                                   const Inputs& inputs, int64_t first, const Loaded& block,
                                   const Block& g, const Formula& formula, Block* found) const {
    constexpr int kSeries = Monoid::kSeries;
    std::array<State, kSteps + 1> states;
    std::array<Link, kSteps> links;
    states[0] = start;
    static_cast<void>(walked(start, inputs, first, block,
                             [&](int64_t step, const State& state, const Link& link) {
                               states[step + 1] = state;
                               links[step] = link;
                             }));
    for (int64_t step = kSteps; step-- > 0;) {
      const State& state = states[step + 1];
      const State& earlier = states[step];
      pull.add(state.merged.pull(g[step], formula, state.tally(formula, state.merged.weight)));
      if (found != nullptr) {
        const Flags<Reals> kept = block.kept[step] != 0;
        typename Pulled::Point x{};
        for (int s = 0; s < kSeries; ++s) x[s] = finite(block.values[s][step]);
        const Pulled here = pull.about(x);
        const Reals weight = finite(Monoid::weight_of(block.at(step), kept));
        for (int s = 0; s < kSeries; ++s) found[s][step] = kept ? weight * here.slopes[s] : Reals{};
        if constexpr (Monoid::kArrays > kSeries) {
          // In a gap, the past has not been aged yet, so a new weight counts for more beside it.
          const Reals boost = 1 / (state.waiting > 0x1p-126 ? state.waiting : all<Reals>(0x1p-126));
          found[kSeries][step] = kept ? (here.constant + here.square * boost) * boost : Reals{};
        }
      }
      pull = pull.about(earlier.merged.centre());
      if (links_.decay) pull.age(links[step].factor);
      if (links_.resets) pull = chosen(links[step].resets, Pulled{pull.centre}, pull);
      whole.append(links[step]);
      if (found != nullptr && links_.decay)
        found[Monoid::kArrays][step] = by_decay(pull, earlier, block.decay[step]);
    }
  }

  // A decay scales the weights of all the earlier elements, so it adds up their gradients.
  template <class Pulled>
  static Reals by_decay(const Pulled& pull, const State& earlier, Reals decay) {
    const Reals weight = finite(earlier.merged.weight);
    const auto spreads = earlier.merged.spreads();
    Reals mean = pull.constant;
    for (int p = 0; p < Pulled::kProducts; ++p) mean += pull.curvatures[p] * spreads[p];
    const Reals total = weight * mean + 2 * pull.square * (weight * weight - finite(earlier.cross));
    return ((decay > 0) & (weight != 0)) ? total / decay : Reals{};
  }

  Pool& pool_;
  const Input<T>& input_;
  const Links<T>& links_;
  int64_t chunks_;
  int64_t length_;  // of a chunk
  int64_t count_;   // of the chunks of all the series
  int64_t vectors_;
  std::vector<State> starts_;
};

}  // namespace jaxops
