// Merging prefixes, with resets and decay, and the backward pass of their means and moments.
//
// Each lane of a vector walks along one series. With few series, each is cut into *chunks* to fill
// the lanes and the threads. A first walk then merges each chunk, which tells the next where to
// start.
#pragma once

#include "running.h"

namespace jaxops {

// Room for a struct that is not initialised, which would take as long as the walk that fills it.
template <class Struct>
union Unset {
  Unset() {}  // NOLINT(modernize-use-equals-default): a default would initialise the value
  Struct value;
};

template <class T, class Monoid>
class Walk {
 public:
  using State = Running<Monoid>;
  using Strip = std::vector<Inputs<T, Monoid::kArrays>>;
  using Steps = Loaded<Monoid::kArrays>;

  Walk(Pool& pool, const Input<T>& input, const Links<T>& links, const Formula& formula)
      : pool_(pool),
        input_(input),
        links_(links),
        formula_(formula),
        stepper_(links, formula),
        length_(length_of_a_chunk(input.rows * input.columns, input.length)),
        chunks_(ceil_div(input.length, length_)),
        count_(input.rows * chunks_ * input.columns),
        vectors_(ceil_div(count_, kLanes)),
        starts_(chunks_ > 1 ? vectors_ : 0) {
    if (chunks_ > 1) find_starts();
  }

  void write_to(const Output<T>& output) const {
    in_strips([&](int64_t first_vector, const Strip& strip) {
      std::vector<State> states = starts_of(first_vector, strip.size());
      std::vector<Writer> writers;
      for (const auto& inputs : strip) writers.emplace_back(inputs.stretches, output);
      std::array<Block, kMostParts> results;
      each_block(strip, [&](size_t vector, int64_t first, const Steps& block) {
        find_results(states[vector], block, results.data());
        writers[vector].write(first, results.data());
      });
    });
  }

  // The backward pass. `wanted` numbers the array of each gradient: those of the values in turn,
  // and then the decay. It walks forward again, so it needs nothing from the forward pass.
  void pull(const Operand<T>& cotangent, const Output<T>& gradients,
            const std::vector<int>& wanted) const {
    using Pulled = typename Monoid::Pulled;
    if (chunks_ == 1) {
      return in_strips([&](int64_t first_vector, const Strip& strip) {
        const auto states = checkpoints(
            first_vector, strip, [&](size_t, int64_t, State& state, const Steps& block) {
              stepper_.walk(state, block, [](int64_t, const State&, const Link&) {});
            });
        walk_back(strip, states, std::vector<Pulled>(strip.size()).data(), cotangent, gradients,
                  wanted);
      });
    }
    // The walk forward also finds what each chunk asks of the elements before it.
    std::vector<Pulled> pulls(vectors_);
    std::vector<Link> links(vectors_);
    std::vector<std::vector<State>> states(vectors_);
    in_strips([&](int64_t first_vector, const Strip& strip) {
      Block g;
      states[first_vector] = checkpoints(
          first_vector, strip, [&](size_t vector, int64_t first, State& state, const Steps& block) {
            track_of(strip[vector].stretches, cotangent).read_or_zero(first, g);
            if (first == 0) pulls[first_vector + vector].centre = state.merged.centre();
            pull_to_the_start(pulls[first_vector + vector], links[first_vector + vector], state,
                              block, g);
          });
    });
    // Each chunk then takes over what all the later ones ask.
    for (int64_t series = 0; series < count_ / chunks_; ++series) {
      Pulled later;
      for (int64_t chunk = chunks_; chunk-- > 0;) {
        const int64_t number = number_of(series, chunk);
        const Link link = of_chunk(links, number);
        Pulled own = of_chunk(pulls, number);
        set_chunk(pulls, number, later);
        later.age(link.product());
        own.add(chosen(link.resets, Pulled{}, later.about(own.centre)));
        later = own;
      }
    }
    in_strips([&](int64_t first_vector, const Strip& strip) {
      walk_back(strip, states[first_vector], &pulls[first_vector], cotangent, gradients, wanted);
    });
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
    void write(int64_t first, const Block* results) const {
      for (size_t n = 0; n < values.size(); ++n) values[n].write(first, results[n]);
      for (size_t n = 0; n < integers.size(); ++n)
        integers[n].write(first, results[values.size() + n]);
    }

    std::vector<Track<T>> values;
    std::vector<Track<int32_t>> integers;
  };

  static constexpr size_t kMostParts = 11;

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

  // Walks over a block, and stores the result or the parts after each step.
  void find_results(State& state, const Steps& block, Block* results) const {
    const auto store = [results](int64_t step, const auto& found) {
      static_assert(std::tuple_size_v<std::decay_t<decltype(found)>> <= kMostParts);
      for (size_t n = 0; n < found.size(); ++n) results[n][step] = found[n];
    };
    if constexpr (!Monoid::kHasFormula) {
      stepper_.walk(state, block, [=](int64_t step, const State& now, const Link&) {
        store(step, now.merged.parts());
      });
    } else if (formula_.wants_parts) {
      const Trail trail = trail_of(state, block);
      for (int64_t step = 0; step < kSteps; ++step) {
        store(step, trail.state(step + 1).merged.parts(formula_, trail.state(step + 1).tally));
      }
    } else {
      stepper_.walk(state, block,
                    [=, formula = formula_](int64_t step, const State& now, const Link&) {
                      results[0][step] = now.merged.result(formula, now.tally);
                    });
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
  void each_block(const Strip& strip, Visit visit) const {
    Steps block;
    for (int64_t first = 0; first < std::min(length_, input_.length); first += kSteps) {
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

  struct Appending {
    Link whole;
    void operator()(int64_t /*step*/, const State& /*state*/, const Link& link) {
      whole.append(link);
    }
  };

  void find_starts() {
    std::vector<State> totals(vectors_);
    std::vector<Link> links(vectors_);
    in_strips([&](int64_t first_vector, const Strip& strip) {
      // Threads that kept writing to neighbouring entries would fight over a line of the cache.
      std::vector<State> own(strip.size());
      std::vector<Link> wholes(strip.size());
      each_block(strip, [&](size_t vector, int64_t /*first*/, const Steps& block) {
        wholes[vector] = stepper_.walk(own[vector], block, Appending{wholes[vector]}).whole;
      });
      std::copy(own.begin(), own.end(), totals.begin() + first_vector);
      std::copy(wholes.begin(), wholes.end(), links.begin() + first_vector);
    });
    for (int64_t series = 0; series < count_ / chunks_; ++series) {
      State state;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const int64_t number = number_of(series, chunk);
        set_chunk(starts_, number, state);
        state.append(of_chunk(links, number), of_chunk(totals, number), links_.least_decay);
      }
    }
  }

  // The state of each vector before each block, and after the last, as `advance` moves it on.
  template <class Advance>
  [[nodiscard]] std::vector<State> checkpoints(int64_t first_vector, const Strip& strip,
                                               Advance advance) const {
    std::vector<State> states = starts_of(first_vector, strip.size());
    states.reserve((ceil_div(length_, kSteps) + 1) * strip.size());
    each_block(strip, [&](size_t vector, int64_t first, const Steps& block) {
      states.push_back(states[states.size() - strip.size()]);
      advance(vector, first, states.back(), block);
    });
    return states;
  }

  // Moves `state` over a block, and adds to `total` what its results ask of the chunks before.
  template <class Pulled>
  void pull_to_the_start(Pulled& total, Link& whole, State& state, const Steps& block,
                         const Block& g) const {
    const Trail trail = trail_of(state, block);
    const Formula formula = formula_;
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

  // Takes the pulls from after the end of each vector back to its start, and writes the gradients.
  template <class Pulled>
  void walk_back(const Strip& strip, const std::vector<State>& states, const Pulled* later,
                 const Operand<T>& cotangent, const Output<T>& gradients,
                 const std::vector<int>& wanted) const {
    const size_t blocks = states.size() / strip.size() - 1;
    std::vector<Pulled> pulls;
    std::vector<Track<const T>> cotangents;
    std::vector<Writer> writers;
    for (size_t vector = 0; vector < strip.size(); ++vector) {
      pulls.push_back(later[vector].about(states[blocks * strip.size() + vector].merged.centre()));
      cotangents.push_back(track_of(strip[vector].stretches, cotangent));
      writers.emplace_back(strip[vector].stretches, gradients);
    }
    Steps block;
    Block g;
    std::array<Block, Monoid::kArrays + 1> found;
    for (size_t number = blocks; number-- > 0;) {
      const auto first = static_cast<int64_t>(number) * kSteps;
      for (size_t vector = 0; vector < strip.size(); ++vector) {
        strip[vector].load(first, block);
        cotangents[vector].read_or_zero(first, g);
        const State& start = states[number * strip.size() + vector];
        wanted.back() < Monoid::kSeries
            ? pull_block<false>(pulls[vector], start, block, g, found.data())
            : pull_block<true>(pulls[vector], start, block, g, found.data());
        for (size_t n = 0; n < wanted.size(); ++n) {
          writers[vector].values[n].write(first, found[wanted[n]]);
        }
      }
    }
  }

  // The pull of all the later results, taken back over a block to the state before it. Its constant
  // terms serve only the gradients of weights and decays, and are dropped unless `kByWeights`.
  template <bool kByWeights, class Pulled>
  [[gnu::flatten]] void pull_block(Pulled& kept_pull, State start, const Steps& block,
                                   const Block& g, Block* found) const {
    constexpr int kSeries = Monoid::kSeries;
    const Trail trail = trail_of(start, block);
    const Formula formula = formula_;
    const Stepper<Monoid> rules = stepper_;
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
  template <class Pulled>
  static Reals by_decay(const Pulled& pull, const State& earlier, Reals decay) {
    const Reals weight = finite(earlier.merged.weight);
    const auto spreads = earlier.merged.spreads();
    Reals mean = pull.constant;
    for (int p = 0; p < Monoid::kProducts; ++p) mean += pull.curvatures[p] * spreads[p];
    const Reals total =
        weight * mean + 2 * pull.square * (weight * weight - finite(earlier.tally.cross));
    return ((decay > 0) & (weight != 0)) ? total / decay : Reals{};
  }

  Pool& pool_;
  const Input<T>& input_;
  const Links<T>& links_;
  Formula formula_;
  Stepper<Monoid> stepper_;
  int64_t length_;  // of a chunk
  int64_t chunks_;
  int64_t count_;  // of the chunks of all the series
  int64_t vectors_;
  std::vector<State> starts_;
};

}  // namespace jaxops
