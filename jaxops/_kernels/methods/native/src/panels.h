// The results along the prefixes of a *panel*, which is many series side by side in memory.
//
// The blocks of `prefixes.h` would cut across the order of that memory, and copying them can take
// longer than the arithmetic. This walk goes row by row instead, with a state for each column. It
// takes the same steps.
#pragma once

#include "calm.h"

namespace jaxops {

// Whether `x` and any resets have an entry for every column, and nothing else varies within a row.
// The results must be the values, and then any winners.
template <class T>
bool is_panel(const Input<T>& input, const Links<T>& links, const Output<T>& output) {
  constexpr int64_t kLeastColumns = 32;
  const auto has_columns = [](const auto& array) { return array.start(0, 1) != array.start(0, 0); };
  const auto is_one_number = [&](const auto& array) {
    return !array || (array->step == 0 && !has_columns(*array));
  };
  const bool gives_values = output.results[0].values != nullptr && !output.formula.wants_parts;
  return input.columns >= kLeastColumns && gives_values && input.keeps_all &&
         has_columns(input.x()) && (!links.resets || has_columns(*links.resets)) &&
         (!links.winners || has_columns(*links.winners)) && is_one_number(links.decay) &&
         is_one_number(links.loss);
}

// Some neighbouring columns of a panel, of which there are at least `kLanes`.
template <class T, class Monoid>
class Columns {
 public:
  static constexpr int64_t kMost = 512;  // so that their states stay in the first cache

  Columns(const Input<T>& input, const Links<T>& links, const Output<T>& output, int64_t row,
          int64_t first, int64_t count)
      : stepper_(input, links, output.formula),
        formula_(output.formula),
        length_(input.length),
        count_(count),
        x_{input.x().start(row, first), input.x().step},
        y_{output.results[0].values + output.at(row, 0, first), output.columns} {
    for (int64_t column = 0; column < count; column += kLanes) states_.add();
    if constexpr (kHasWinners) {
      const Result<T>& second = output.results.back();
      int32_t* winners = second.integers;
      if constexpr (std::is_same_v<T, int32_t>) winners = second.values;
      require(output.results.size() == 2 && winners != nullptr, "there are no winners");
      winners_ = {winners + output.at(row, 0, first), output.columns};
    }
    if (links.resets) resets_ = {links.resets->start(row, first), links.resets->step};
    if (links.winners) named_ = {links.winners->start(row, first), links.winners->step};
    if (links.decay) decay_ = all<Reals>(*links.decay->start(row, first));
    if (links.loss) decay_ = exact(decay_, all<Reals>(*links.loss->start(row, first)));
  }

  [[gnu::flatten]] void walk() {
    for (int64_t first = 0; first < length_; first += kSteps) {
      const int64_t stop = std::min(first + kSteps, length_);
      if constexpr (kMayBeCalm<Monoid>) {
        if (!stepper_.has_resets) {
          walk_by_lane(first, stop);
          continue;
        }
      }
      walk_plainly(first, stop, kEvery);
    }
  }

 private:
  using State = Running<Monoid>;
  static constexpr auto kEvery = [](int64_t /*vector*/) { return true; };
  static constexpr bool kHasWinners =
      std::is_same_v<Monoid, Extreme<T, Reals, 1>> || std::is_same_v<Monoid, Extreme<T, Reals, -1>>;

  template <class Struct>
  using PerColumns = Few<Struct, kMost / kLanes>;  // one for each vector of columns

  template <class Element>
  struct Rows {
    Element* first;
    int64_t step;
    [[nodiscard]] Element* at(int64_t position) const { return first + position * step; }
  };

  [[nodiscard]] int64_t position_of(int64_t step) const {
    return stepper_.direction < 0 ? length_ - 1 - step : step;
  }

  // Calls `visit(vector, column)` along a row. In reverse it starts from the end, because the
  // processor prefetches only addresses that keep rising or keep falling. The last vector may
  // overlap the one before it, and then writes the same numbers again.
  template <class Visit>
  void each_vector(Visit visit) const {
    const auto direction = static_cast<int64_t>(stepper_.direction);
    const int64_t count = ceil_div(count_, kLanes);
    const int64_t last = count_ - kLanes;
    const int64_t stop = direction < 0 ? -1 : count;
    for (int64_t vector = direction < 0 ? count - 1 : 0; vector != stop; vector += direction) {
      visit(vector, std::min(vector * kLanes, last));
    }
  }

  // The lanes that are not calm go first. The calm ones then write over what that left for them.
  void walk_by_lane(int64_t first, int64_t stop) {
    PerColumns<Flags<Reals>> are_calm;
    PerColumns<CalmSums<Monoid>> sums;
    Flags<Reals> all_calm = Reals{} == 0;
    Flags<Reals> some_calm{};
    for (size_t n = 0; n < states_.size(); ++n) {
      are_calm.add(calm_lanes(states_[n], decay_, formula_));
      sums.add(states_[n], formula_);
      all_calm &= are_calm[n];
      some_calm |= are_calm[n];
    }
    if (everywhere(~some_calm)) return walk_plainly(first, stop, kEvery);
    Reals growth;
    if (everywhere(all_calm)) {
      growth = walk_calmly(first, stop, sums,
                           [](int64_t /*vector*/, T* y, Reals found) { store(y, found); });
    } else {
      walk_plainly(first, stop, [&](int64_t vector) { return !everywhere(are_calm[vector]); });
      growth = walk_calmly(first, stop, sums, [&](int64_t vector, T* y, Reals found) {
        store(y, are_calm[vector] ? found : widened(loaded<Vector<T>>(y), kEachLane));
      });
    }
    for (size_t n = 0; n < states_.size(); ++n) {
      State state = states_[n];
      sums[n].settle(state, growth, formula_);
      states_[n] = chosen(are_calm[n], state, states_[n]);
    }
  }

  // It returns the growth at the last step.
  template <class Write>
  Reals walk_calmly(int64_t first, int64_t stop, PerColumns<CalmSums<Monoid>>& sums,
                    Write write) const {
    const Stepper<Monoid> rules = stepper_;
    const Formula formula = formula_;
    const Reals rate = 1 / decay_;
    Reals growth = all<Reals>(1);
    for (int64_t step = first; step < stop; ++step) {
      const T* const x = x_.at(position_of(step));
      T* const y = y_.at(position_of(step));
      growth *= rate;
      each_vector([&](int64_t vector, int64_t column) {
        const std::array values{widened(loaded<Vector<T>>(x + column), kEachLane)};
        CalmSums<Monoid>& own = sums[vector];
        own.add(values, rules.kept(values, Reals{} == 0), growth, formula);
        write(vector, y + column, own.result(formula));
      });
    }
    return growth;
  }

  template <class IsWanted>
  void walk_plainly(int64_t first, int64_t stop, IsWanted is_wanted) {
    stepper_.in_its_case([&](auto own) {
      for (int64_t step = first; step < stop; ++step)
        advance<decltype(own)>(position_of(step), is_wanted);
    });
  }

  template <class Own, class IsWanted>
  void advance(int64_t position, IsWanted is_wanted) {
    // Local copies stay in registers. The compiler would reload the originals after each store.
    const Stepper<Monoid> rules = stepper_;
    const Formula formula = formula_;
    const T* const x = x_.at(position);
    const uint8_t* const resets = resets_.at(position);
    const int32_t* const named = named_.at(position);
    T* const y = y_.at(position);
    int32_t* const winners = winners_.at(position);
    Step<1> step{{}, {}, {}, decay_, all<Reals>(static_cast<double>(position))};
    each_vector([&](int64_t vector, int64_t column) {
      if (!is_wanted(vector)) return;
      State* const kept_state = &states_[vector];
      step.values[0] = widened(loaded<Vector<T>>(x + column), kEachLane);
      step.kept = rules.kept(step.values, Reals{} == 0);
      if (Own::kResets && kAges<Monoid> && rules.follows_winners) {
        step.resets = widened(loaded<Vector<int32_t>>(named + column), kEachLane) == step.position;
      } else if (Own::kResets) {
        step.resets = bools_at(resets + column) != 0;
      }
      State state = *kept_state;
      rules.template advance<Own>(state, step, [&](const State& after, const Link& /*link*/) {
        if constexpr (Monoid::kHasFormula) {
          store(y + column, after.merged.result(formula, after.tally));
        } else {
          store(y + column, after.merged.parts()[0]);
          if (kHasWinners) store(winners + column, after.merged.parts().back());
        }
      });
      if constexpr (Monoid::kHasFormula) {
        *kept_state = state;
      } else {
        kept_state->merged = state.merged;  // the rest of it is not used
      }
    });
  }

  Reals decay_ = all<Reals>(1);
  Stepper<Monoid> stepper_;
  Formula formula_;
  int64_t length_;
  int64_t count_;
  Rows<const T> x_;
  Rows<const uint8_t> resets_{};
  Rows<const int32_t> named_{};  // the winners of `Links`
  Rows<T> y_;
  Rows<int32_t> winners_{};
  PerColumns<State> states_;
};

template <class Monoid, class T>
void walk_panel(Pool& pool, const Input<T>& input, const Links<T>& links, const Output<T>& output) {
  using Some = Columns<T, Monoid>;
  // Threads that share a row fetch one another's memory, which only second moments repay. A sum or
  // a mean would gain a little at best, and at worst take three times as long.
  constexpr int64_t kNarrowest = kIsSecondMoment<Monoid> ? 16 : Some::kMost;
  const int64_t wanted =
      std::min(ceil_div(pool.num_threads(), input.rows), input.columns / kNarrowest);
  const int64_t pieces = std::max(ceil_div(input.columns, Some::kMost), wanted);
  in_parallel(pool, input.rows * pieces, input.length * input.columns / pieces,
              [&](int64_t begin, int64_t end) {
                for (int64_t item = begin; item < end; ++item) {
                  const int64_t first = item % pieces * input.columns / pieces;
                  const int64_t stop = (item % pieces + 1) * input.columns / pieces;
                  Some(input, links, output, item / pieces, first, stop - first).walk();
                }
              });
}

}  // namespace jaxops
