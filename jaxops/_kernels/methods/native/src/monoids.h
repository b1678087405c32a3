// What is merged. `T` is the dtype of the input, and `V` is `double` or `Reals`.
//
// Each monoid starts as a group with no elements. It can `add` an element where that is kept, and
// `merge` a group that comes later. An element has a value in each of `kArrays` arrays. The results
// are its `parts`, unless it has a formula that makes those into a statistic.
// It works in doubles, and each field has the size of `V`.
#pragma once

#include <limits>

#include "anchored.h"
#include "lanes.h"
#include "moments.h"

namespace jaxops {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The position of an element that comes after all those which its group has so far.
struct Latest {
  int64_t position;
  operator double() const { return static_cast<double>(position); }  // NOLINT(*-explicit-*)
};

// The same for one that comes before them all.
struct Earliest {
  int64_t position;
  operator double() const { return static_cast<double>(position); }  // NOLINT(*-explicit-*)
};

struct OfOneArray {
  static constexpr int kArrays = 1;
  static constexpr bool kHasFormula = false;
};

// With `Counted`, it leaves only the count.
struct Nothing : OfOneArray {
  template <class... Anything>
  void add(const Anything&... /*unused*/) {}
  void merge(const Nothing& /*unused*/) {}
};

template <class T, class V>
struct Sum : OfOneArray {
  V total{};

  template <class Position>
  void add(std::array<V, 1> x, Flags<V> kept, Position /*unused*/) {
    total += kept ? x[0] : V{};
  }
  void merge(const Sum& later) { total += later.total; }
  void age(V factor) { total *= factor; }
  [[nodiscard]] std::array<V, 1> parts() const { return {total}; }
};

// The first extreme or the first NaN, and its position or -1.
template <class T, class V, int kSign>
struct Extreme : OfOneArray {
  static constexpr double kWorstInteger = kSign > 0 ? INT32_MIN : -INT32_MAX;
  V best = all<V>(std::is_integral_v<T> ? kWorstInteger : -kInfinity);
  V winner = all<V>(-1);

  template <class Position>
  void add(std::array<V, 1> x, Flags<V> kept, Position position) {
    offer(x[0] * kSign, kept, position - V{});
  }
  // It cannot win a tie, which spares half the comparisons.
  void add(std::array<V, 1> values, Flags<V> kept, Latest position) {
    const V x = values[0] * kSign;
    if constexpr (kIsScalar<V>) {
      if (x < best) return;  // as most elements are
    }
    take(kept & is_beaten_by(x), x, all<V>(position));
  }
  // It wins every tie.
  void add(std::array<V, 1> values, Flags<V> kept, Earliest position) {
    const V x = values[0] * kSign;
    take(kept & ((x >= best) | (x != x)), x, all<V>(position));
  }
  void merge(const Extreme& later) { offer(later.best, later.winner >= 0, later.winner); }
  [[nodiscard]] std::array<V, 2> parts() const { return {best * kSign, winner}; }

  void offer(V x, Flags<V> kept, V position) {
    const auto is_tie = (x == best) | ((x != x) & (best != best));
    take(kept & (is_beaten_by(x) | (is_tie & (position < winner))), x, position);
  }
  [[nodiscard]] Flags<V> is_beaten_by(V x) const {
    return (winner < 0) | (((x <= best) == 0) & (best == best));
  }
  void take(Flags<V> wins, V x, V position) {
    best = wins ? x : best;
    winner = wins ? position : winner;
  }
};

// The same where its position is not wanted, which is several times faster along prefixes.
template <class T, class V, int kSign>
struct ExtremeValue : OfOneArray {
  V best = Extreme<T, V, kSign>{}.best;

  template <class Position>
  void add(std::array<V, 1> values, Flags<V> kept, Position /*unused*/) {
    const V x = kept ? values[0] * kSign : ExtremeValue{}.best;
    best = x > best ? x : best;
    best = x != x ? x : best;
  }
  void merge(const ExtremeValue& later) { add(later.parts(), V{} == 0, 0); }
  [[nodiscard]] std::array<V, 1> parts() const { return {best * kSign}; }
};

// A monoid of one part, which is its result if the group has enough elements.
template <class Inner, class V>
struct IfEnough : Counted<Inner, V> {
  static constexpr bool kHasFormula = true;

  [[nodiscard]] V result(const Formula& formula, const Tally<V>& tally) const {
    return tally.count >= formula.min_count ? Inner::parts()[0] : all<V>(formula.empty);
  }
  [[nodiscard]] std::array<V, 1> parts(const Formula& /*unused*/,
                                       const Tally<V>& /*unused*/) const {
    return Inner::parts();
  }
};

// For norms of floats: the largest magnitude, and the sums of the squares and the cubes. A double
// has room for the cube of any float, so the sums are put in units of the largest only at the end.
template <class T, class V>
struct Powers : OfOneArray {
  static constexpr double kLeast = std::numeric_limits<T>::min();
  V largest = all<V>(kLeast);
  V squares{};
  V cubes{};

  void add(std::array<V, 1> values, Flags<V> kept, double /*position*/) {
    const V x = kept ? magnitude(values[0]) : V{};
    merge({{}, x, x * x, x * x * x});
  }

  void merge(const Powers& later) {
    largest = later.largest > largest ? later.largest : largest;
    squares += later.squares;
    cubes += later.cubes;
  }

  [[nodiscard]] std::array<V, 3> parts() const {
    const V scale = largest < 1 / kLeast ? largest : all<V>(1 / kLeast);
    return {scale, squares / (scale * scale), cubes / (scale * scale * scale)};
  }
};

// Calls `emit` with an array of the monoid's results.
template <class Monoid, class Emit>
[[gnu::always_inline]] inline void results_of(const Monoid& monoid, const Formula& formula,
                                              Emit emit) {
  if constexpr (!Monoid::kHasFormula) {
    emit(monoid.parts());
  } else if (formula.wants_parts) {
    emit(settled(monoid).parts(formula, tally_of(monoid)));
  } else {
    emit(std::array{monoid.result(formula, tally_of(monoid))});
  }
}

template <class T, class Monoid>
[[gnu::always_inline]] inline void write_results(const Output<T>& output, int64_t at, int64_t count,
                                                 const Monoid& monoid) {
  results_of(monoid, output.formula, [&](const auto& found) { write(output, at, count, found); });
}

}  // namespace jaxops
