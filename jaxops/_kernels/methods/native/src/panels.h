// The results along the prefixes of a *panel*, which is many series side by side in memory.
//
// The blocks of `prefixes.h` would cut across the order of that memory, and copying them can take
// longer than the arithmetic. This walk goes row by row instead, with a state for each column. It
// takes the same steps, and so gives the same numbers.
#pragma once

#include "running.h"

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
         is_one_number(links.decay) && is_one_number(links.loss);
}

// Some neighbouring columns of a panel, of which there are at least `kLanes`.
template <class T, class Monoid>
class Columns {
 public:
  static constexpr int64_t kMost = 512;  // so that their states stay in the first cache

  Columns(const Input<T>& input, const Links<T>& links, const Output<T>& output, int64_t row,
          int64_t first, int64_t count)
      : stepper_(links, output.formula),
        formula_(output.formula),
        length_(input.length),
        count_(count),
        x_{input.x().start(row, first), input.x().step},
        y_{output.results[0].values + output.at(row, 0, first), output.columns},
        states_(ceil_div(count, kLanes)) {
    if constexpr (kHasWinners) {
      const Result<T>& second = output.results.back();
      int32_t* winners = second.integers;
      if constexpr (std::is_same_v<T, int32_t>) winners = second.values;
      require(output.results.size() == 2 && winners != nullptr, "there are no winners");
      winners_ = {winners + output.at(row, 0, first), output.columns};
    }
    if (links.resets) resets_ = {links.resets->start(row, first), links.resets->step};
    if (links.decay) decay_ = all<Reals>(*links.decay->start(row, first));
    if (links.loss) decay_ = exact(decay_, all<Reals>(*links.loss->start(row, first)));
  }

  [[gnu::flatten]] void walk() {
    const auto is_mild = [&](const State& state) { return stepper_.is_mild(state, decay_); };
    for (int64_t first = 0; first < length_; first += kSteps) {
      const bool are_mild =
          Monoid::kHasFormula && std::all_of(states_.begin(), states_.end(), is_mild);
      stepper_.in_its_case(are_mild, [&](auto own) {
        for (int64_t step = first; step < std::min(first + kSteps, length_); ++step) {
          advance<decltype(own)>(stepper_.direction < 0 ? length_ - 1 - step : step);
        }
      });
    }
  }

 private:
  using State = Running<Monoid>;
  static constexpr bool kHasWinners =
      std::is_same_v<Monoid, Max<T, Reals>> || std::is_same_v<Monoid, Min<T, Reals>>;

  template <class Element>
  struct Rows {
    Element* first;
    int64_t step;
    [[nodiscard]] Element* at(int64_t position) const { return first + position * step; }
  };

  template <class Own>
  void advance(int64_t position) {
    // Local copies stay in registers. The compiler would reload the originals after each store.
    const Stepper<Monoid> rules = stepper_;
    const Formula formula = formula_;
    const T* const x = x_.at(position);
    const uint8_t* const resets = resets_.at(position);
    T* const y = y_.at(position);
    int32_t* const winners = winners_.at(position);
    const int64_t last = count_ - kLanes;
    Step<1> step{{}, {}, {}, decay_, all<Reals>(static_cast<double>(position))};
    State* kept_state = states_.data();
    for (int64_t next = 0; next < last + kLanes; next += kLanes, ++kept_state) {
      // The last vector may overlap the one before it, and then writes the same numbers again.
      const int64_t column = std::min(next, last);
      step.values[0] = widened(loaded<Vector<T>>(x + column), kEachLane);
      step.kept = rules.kept(step.values, Reals{} == 0);
      if (Own::kResets) step.resets = flags_at(resets + column);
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
    }
  }

  Reals decay_{};
  Stepper<Monoid> stepper_;
  Formula formula_;
  int64_t length_;
  int64_t count_;
  Rows<const T> x_;
  Rows<const uint8_t> resets_{};
  Rows<T> y_;
  Rows<int32_t> winners_{};
  std::vector<State> states_;
};

template <class Monoid, class T>
void walk_panel(Pool& pool, const Input<T>& input, const Links<T>& links, const Output<T>& output) {
  using Some = Columns<T, Monoid>;
  // Threads that share a row fetch one another's memory, which only second moments repay.
  constexpr int64_t kNarrowest = sizeof(Monoid) > 2 * sizeof(Reals) ? 16 : Some::kMost;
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
