// Products, which cannot overflow on the way. `statistics/products.py` explains their derivative.
#pragma once

#include "monoids.h"

namespace jaxops {

// The mantissa and the exponent of the factors that are not *special*: zero, infinite or NaN. Of
// those it keeps the signs, and the flags that `products.py` defines.
template <class T, class V>
struct Product : OfOneArray {
  V mantissa = all<V>(1);
  V exponent{};
  Bits<V> flags{};

  template <class Position>
  void add(std::array<V, 1> values, Flags<V> kept, Position /*unused*/) {
    V x = kept ? values[0] : all<V>(1);
    const V size = magnitude(x);
    const V product = magnitude(mantissa * x);
    const auto is_safe = size >= kLeast && product > 0x1p-500 && product < 0x1p500;
    if (usually(everywhere(is_safe))) return void(mantissa *= x);
    const Bits<V> none{};  // NaN gets both flags, as zero times infinity does
    const Bits<V> own =
        (size >= kLeast ? none : none + kZero) | (size < kInfinity ? none : none + kInfinite);
    x = own == 0 ? x : sign_of(x);
    multiply(sizeof(T) < sizeof(double) ? x : split(x), own);
  }

  void merge(const Product& later) {
    exponent += later.exponent;
    multiply(later.mantissa, later.flags);
  }

  [[nodiscard]] std::array<V, 3> parts() const {
    Product own = *this;
    own.mantissa = own.split(mantissa);
    const V far = all<V>(1 << 28);  // beyond any float, and within int32
    const V held = own.exponent > far ? far : own.exponent;
    return {own.mantissa, held < -far ? -far : held, whole(flags)};
  }

  void multiply(V factor, Bits<V> others) {
    mantissa = split(mantissa * factor);
    flags |= others | (((flags != 0) & (others != 0)) ? Bits<V>{} + kSeveral : Bits<V>{});
  }

  static V sign_of(V x) { return bit_cast<V>((bit_cast<Bits<V>>(x) & kSign) | kOne); }

  // The mantissa of a normal number. Its exponent goes to `exponent`.
  V split(V x) {
    const auto bits = bit_cast<Bits<V>>(x);
    exponent += whole((bits & kExponent) >> 52) - 1023;
    return bit_cast<V>((bits & ~kExponent) | kOne);
  }

  // A small integer as a double. AVX2 cannot convert 64-bit integers, so the integer is written
  // into the low bits of 2^52, where each counts 1, and 2^52 is then subtracted.
  static V whole(Bits<V> number) { return bit_cast<V>(number | 0x433ULL << 52) - 0x1p52; }

  static constexpr double kLeast = std::numeric_limits<T>::min();
  static constexpr uint64_t kZero = 1;
  static constexpr uint64_t kInfinite = 2;
  static constexpr uint64_t kSeveral = 4;
  static constexpr uint64_t kSign = 1ULL << 63;
  static constexpr uint64_t kExponent = 0x7ffULL << 52;
  static constexpr uint64_t kOne = 0x3ffULL << 52;
};

// Along the prefixes of floats, a product gives its value and not its parts. A double holds any
// product that matters to a result or a gradient, so the backward pass needs no exponents.
template <class T, class V>
struct RunningProduct : Product<T, V> {
  static_assert(std::is_same_v<T, float>);
  using Whole = Product<T, V>;
  using Whole::flags, Whole::mantissa;
  static constexpr int kSeries = 1;
  // Its two slopes add up cotangents times products: the whole ones, and those beside a special
  // factor that is alone.
  using Pulled = Pull<V, 2, 0>;

  [[nodiscard]] std::array<V, 1> parts() const { return {scaled(with_specials())}; }

  [[nodiscard]] std::array<V, 2> centre() const { return {}; }

  [[nodiscard]] Pulled pull(V g, const Formula& /*unused*/, const Tally<V>& /*unused*/) const {
    const auto times_g = [&](V product) { return g == 0 ? V{} : g * scaled(product); };
    Pulled found;
    found.slopes[0] = times_g(with_specials());
    if (usually(everywhere(flags == 0))) return found;  // so no element will read the other slope
    found.slopes[1] = times_g((flags & Whole::kSeveral) == 0 ? mantissa : with_specials());
    return found;
  }

  // Of a factor `x`, from the slopes of all the groups that hold it.
  static V gradient(const std::array<V, 2>& slopes, V x) {
    const auto is_regular = (magnitude(x) >= Whole::kLeast) & (magnitude(x) < kInfinity);
    return is_regular ? slopes[0] / x : slopes[1] * Whole::sign_of(x);
  }

 private:
  [[nodiscard]] V with_specials() const {
    if (usually(everywhere(flags == 0))) return mantissa;
    const V found = (flags & Whole::kZero) == 0 ? mantissa : mantissa * 0;
    return (flags & Whole::kInfinite) == 0 ? found : found * kInfinity;
  }

  // `x` times 2 to the exponent. If that is held back, the result is still far beyond any float.
  [[nodiscard]] V scaled(V x) const {
    const V far = all<V>(1000);
    const V held = this->exponent > far ? far : this->exponent;
    return x * bit_cast<V>(bit_cast<Bits<V>>((held < -far ? -far : held) + (0x1p52 + 1023)) << 52);
  }
};

}  // namespace jaxops
