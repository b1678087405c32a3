// What is merged. `T` is the dtype of the input, and `V` is `double` or `Reals`.
//
// Each monoid starts as a group with no elements. It can `add` an element where that is kept, and
// `merge` a group that comes later. It works in doubles, and each field has the size of `V`.
#pragma once

#include <limits>

#include "lanes.h"

namespace jaxops {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T, class V>
struct Sum {
  V total{};

  void add(V x, Flags<V> kept, double /*position*/) { total += kept ? x : V{}; }
  void merge(const Sum& later) { total += later.total; }
  [[nodiscard]] std::array<V, 1> results(Divisor /*unused*/) const { return {total}; }
};

// The first extreme or the first NaN, and its position or -1.
template <class V, int kSign>
struct Extreme {
  V best = all<V>(-kInfinity);
  V winner = all<V>(-1);

  void add(V x, Flags<V> kept, double position) { offer(x * kSign, kept, all<V>(position)); }
  void merge(const Extreme& later) { offer(later.best, later.winner >= 0, later.winner); }
  [[nodiscard]] std::array<V, 2> results(Divisor /*unused*/) const {
    return {best * kSign, winner};
  }

  void offer(V x, Flags<V> kept, V position) {
    const auto is_better = ((x <= best) == 0) & (best == best);
    const auto wins = kept & ((winner < 0) | is_better);
    best = wins ? x : best;
    winner = wins ? position : winner;
  }
};

template <class T, class V>
using Max = Extreme<V, 1>;
template <class T, class V>
using Min = Extreme<V, -1>;

// The variance, an anchor, and the offset of the mean from that. The anchor is an element of
// the group, so a large mean costs nothing, and a constant group gives exactly 0.
template <class T, class V>
struct Moments {
  V count{};
  V anchor{};
  V offset{};
  V variance{};

  void add(V x, Flags<V> kept, double /*position*/) {
    merge({kept ? all<V>(1) : V{}, kept ? x : V{}, V{}, V{}});
  }

  void merge(const Moments& later) {
    anchor = count == 0 ? later.anchor : anchor;
    const V total = count + later.count;
    const V unit = 1 / (total > 0 ? total : all<V>(1));
    const V own = count * unit;
    const V other = later.count * unit;
    const V gap = later.count > 0 ? (later.anchor - anchor) + (later.offset - offset) : V{};
    offset += other * gap;
    variance = own * variance + other * later.variance + (own * gap) * (other * gap);
    count = total;
  }

  [[nodiscard]] std::array<V, 3> results(Divisor divisor) const {
    return {divisor.applied(variance, count), anchor, offset};
  }
};

// Doubles have the room and the digits to sum the squares of floats, which needs no division.
template <class V>
struct Moments<float, V> {
  V count{};
  V anchor{};
  V sum{};
  V squares{};

  void add(V x, Flags<V> kept, double /*position*/) {
    if constexpr (kIsScalar<V>) {
      using Pair [[gnu::vector_size(16)]] = double;  // which chooses without a branch
      if (kept) anchor = (Pair{count} == 0 ? Pair{x} : Pair{anchor})[0];
    } else {
      anchor = (kept & (count == 0)) ? x : anchor;
    }
    const V away = kept ? x - anchor : V{};
    count += kept ? all<V>(1) : V{};
    sum += away;
    squares += away * away;
  }

  void merge(const Moments& later) {
    anchor = count == 0 ? later.anchor : anchor;
    const V shift = later.anchor - anchor;
    const V moved = later.sum + later.count * shift;
    squares += later.squares + shift * (later.sum + moved);
    sum += moved;
    count += later.count;
  }

  [[nodiscard]] std::array<V, 3> results(Divisor divisor) const {
    const V unit = 1 / (count > 0 ? count : all<V>(1));
    const V offset = sum * unit;
    const V variance = squares * unit - offset * offset;
    return {divisor.applied(variance < 0 ? V{} : variance, count), anchor, offset};
  }
};

// The largest magnitude, held to what has a reciprocal, and the sums of the squares and the cubes
// of the ratios to it. A double has room for a float's powers, so the scale is needed only at the
// end.
template <class T, class V>
struct Powers {
  static constexpr double kLeast = std::numeric_limits<T>::min();
  V largest = all<V>(kLeast);
  V squares{};
  V cubes{};

  void add(V x, Flags<V> kept, double /*position*/) {
    x = kept ? magnitude(x) : V{};
    merge({x, x * x, x * x * x});
  }

  void merge(const Powers& later) {
    largest = later.largest > largest ? later.largest : largest;
    squares += later.squares;
    cubes += later.cubes;
  }

  [[nodiscard]] std::array<V, 3> results(Divisor /*unused*/) const {
    const V scale = largest < 1 / kLeast ? largest : all<V>(1 / kLeast);
    return {scale, squares / (scale * scale), cubes / (scale * scale * scale)};
  }
};

// The mantissa and the exponent of the factors that are not *special*: zero, infinite or NaN. Of
// those it keeps the signs, and the flags that `products.py` defines.
template <class T, class V>
struct Product {
  V mantissa = all<V>(1);
  V exponent{};
  Bits<V> flags{};

  void add(V x, Flags<V> kept, double /*position*/) {
    x = kept ? x : all<V>(1);
    const V size = magnitude(x);
    const V product = magnitude(mantissa * x);
    const auto is_safe = (size >= kLeast) & (product > 0x1p-500) & (product < 0x1p500);
    if (everywhere(is_safe)) return void(mantissa *= x);
    const Bits<V> none{};  // NaN gets both flags, as zero times infinity does
    const Bits<V> own = (size >= kLeast ? none : none + 1) | (size < kInfinity ? none : none + 2);
    x = own == 0 ? x : bit_cast<V>((bit_cast<Bits<V>>(x) & kSign) | kOne);
    multiply(sizeof(T) < sizeof(double) ? x : split(x), own);
  }

  void merge(const Product& later) {
    exponent += later.exponent;
    multiply(later.mantissa, later.flags);
  }

  [[nodiscard]] std::array<V, 3> results(Divisor /*unused*/) const {
    Product own = *this;
    own.mantissa = own.split(mantissa);
    const V far = all<V>(1 << 28);  // beyond any float, and within int32
    const V held = own.exponent > far ? far : own.exponent;
    return {own.mantissa, held < -far ? -far : held, whole(flags)};
  }

  void multiply(V factor, Bits<V> others) {
    mantissa = split(mantissa * factor);
    flags |= others | (((flags != 0) & (others != 0)) ? Bits<V>{} + 4 : Bits<V>{});
  }

  // The mantissa of a normal number. Its exponent goes to `exponent`.
  V split(V x) {
    const auto bits = bit_cast<Bits<V>>(x);
    exponent += whole((bits & kExponent) >> 52) - 1023;
    return bit_cast<V>((bits & ~kExponent) | kOne);
  }

  // A small integer as a double, by way of 2^52, whose low bits count in ones.
  static V whole(Bits<V> number) { return bit_cast<V>(number | 0x433ULL << 52) - 0x1p52; }

  static constexpr double kLeast = std::numeric_limits<T>::min();
  static constexpr uint64_t kSign = 1ULL << 63;
  static constexpr uint64_t kExponent = 0x7ffULL << 52;
  static constexpr uint64_t kOne = 0x3ffULL << 52;
};

}  // namespace jaxops
