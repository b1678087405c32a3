// Running sums, products and extremes of series whose steps are neighbours in memory.
//
// A step of those costs less than copying it into a block and out again. So this walk takes the
// same steps *straight* from memory, a square of `kLanes` at a time. It stops after the last block
// that is whole in every lane, and returns the step from which the usual walk goes on.
#pragma once

#include "running.h"

namespace jaxops {

template <class T, class Monoid>
class Straight {
 public:
  using State = Running<Monoid>;
  using Source = Inputs<T, Monoid::kArrays>;

  // With one column, a strip is one vector.
  Straight(const Input<T>& input, const Links<T>& links, const Stepper<Monoid>& stepper)
      : stepper_(stepper),
        suits_(input.columns == 1 && input.keeps_all && input.x().step == 1 &&
               (!links.resets || links.resets->step == 1) &&
               (!links.winners || links.winners->step == 1) &&
               (!links.decay || links.decay->step == 0)) {}

  // Moves `state` on from step `start`. `passed(step, state, link)` sees each step.
  template <class Passing>
  int64_t pass(State& state, const Source& source, int64_t start, Passing& passed) const {
    return walk(state, source, start, passed, [](auto /*direction*/, int64_t, const Passing&) {});
  }

  int64_t write(State& state, const Source& source, const ResultTracks<T>& tracks) const {
    if constexpr (kHasWalk) {
      if (tracks.values.size() == 1 && tracks.integers.size() == kResults - 1) {
        Results results;
        const Track<int32_t> none;
        return walk(state, source, 0, results,
                    [values = tracks.values[0], winners = kResults > 1 ? tracks.integers[0] : none](
                        auto direction, int64_t first, const Results& found) {
                      values.template write_square<direction>(first, found.squares[0].data());
                      if constexpr (kResults > 1) {
                        winners.template write_square<direction>(first, found.squares[1].data());
                      }
                    });
      }
    }
    return 0;
  }

 private:
  static constexpr bool kHasWalk = !Monoid::kHasFormula && std::is_floating_point_v<T>;
  static constexpr size_t kResults = [] {
    if constexpr (kHasWalk) return std::tuple_size_v<decltype(Monoid{}.parts())>;
    return size_t{0};
  }();

  struct Results {
    std::array<std::array<Reals, kLanes>, kResults> squares{};

    void operator()(int64_t step, const State& state, const Link& /*link*/) {
      for (size_t n = 0; n < kResults; ++n) squares[n][step] = state.merged.parts()[n];
    }
  };

  // `finish(direction, first, visit)` follows each square.
  template <class Visit, class Finish>
  int64_t walk(State& state, const Source& source, int64_t start, Visit& visit,
               Finish finish) const {
    if constexpr (kHasWalk) {
      if (!suits_) return start;
      return stepper_.in_its_case([&](auto own) {
        using Own = decltype(own);
        return stepper_.direction > 0 ? walk<Own, 1>(state, source, start, visit, finish)
                                      : walk<Own, -1>(state, source, start, visit, finish);
      });
    }
    return start;
  }

  template <class Own, int kDirection, class Visit, class Finish>
  [[gnu::flatten, gnu::noinline]] int64_t walk(State& kept_state, const Source& kept_source,
                                               int64_t first, Visit& kept_visit,
                                               Finish finish) const {
    // Local copies stay in registers. The compiler would reload the originals after each store.
    const Stepper<Monoid> rules = stepper_;
    const Source source = kept_source;
    State state = kept_state;
    Visit visit = kept_visit;
    const int64_t stop = source.stretches.shortest() / kSteps * kSteps;
    for (; first < stop; first += kLanes) {
      const auto square = source.template square<Own, kDirection>(first);
#pragma GCC unroll 8
      for (int step = 0; step < kLanes; ++step) {
        rules.template advance<Own>(state, square[step], [&](const State& after, const Link& link) {
          visit(step, after, link);
        });
      }
      finish(std::integral_constant<int, kDirection>{}, first, visit);
    }
    kept_state = state;
    kept_visit = visit;
    return first;
  }

  const Stepper<Monoid>& stepper_;
  bool suits_;
};

}  // namespace jaxops
