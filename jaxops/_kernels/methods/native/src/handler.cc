// The one entry that XLA calls. It checks every shape, so that no kernel need trust its caller.

#include <iterator>
#include <limits>
#include <new>
#include <sstream>
#include <string>
#include <string_view>

#include "axes.h"
#include "extremes.h"
#include "monoids.h"
#include "panels.h"
#include "prefix_gradients.h"
#include "prefixes.h"
#include "products.h"
#include "segments.h"
#include "selection.h"
#include "sliding.h"
#include "window_gradients.h"
#include "windows.h"

namespace jaxops {
namespace {

constexpr int64_t kMostPositions = std::numeric_limits<int32_t>::max();

// The attribute `names` says what each operand is, in words that are set apart by spaces.
struct Call {
  Pool& pool;
  std::vector<ffi::AnyBuffer> operands;
  std::vector<ffi::AnyBuffer> results;
  ffi::Dictionary attributes;
  std::string_view kernel = attribute<std::string_view>("kernel");
  std::string_view groups = attribute<std::string_view>("groups");
  std::vector<std::string> names = words("names");
  int64_t length = number("length");

  template <class Value>
  [[nodiscard]] Value attribute(const char* name) const {
    auto found = attributes.get<Value>(name);
    require(found.has_value(), "an attribute is missing");
    return *found;
  }

  [[nodiscard]] int64_t number(const char* name) const { return attribute<int64_t>(name); }

  // A flag or a fraction that is left out is 0.
  [[nodiscard]] double optional(const char* name) const {
    return attributes.contains(name) ? attribute<double>(name) : 0;
  }

  [[nodiscard]] std::vector<std::string> words(const char* name) const {
    std::istringstream text{std::string(attribute<std::string_view>(name))};
    return {std::istream_iterator<std::string>(text), {}};
  }

  [[nodiscard]] bool has(const char* name) const {
    return std::find(names.begin(), names.end(), name) != names.end();
  }

  [[nodiscard]] const ffi::AnyBuffer& buffer(const char* name) const {
    require(has(name), "an operand is missing");
    return operands[std::find(names.begin(), names.end(), name) - names.begin()];
  }

  // An operand with an entry for each position.
  template <class T>
  [[nodiscard]] Operand<T> operand(const char* name) const {
    return {buffer(name), elements(shape_of(results[0]).back())};
  }

  template <class T>
  [[nodiscard]] std::optional<Operand<T>> operand_if_any(const char* name) const {
    return has(name) ? std::optional(operand<T>(name)) : std::nullopt;
  }

  // The shape that an operand broadcasts to, if it has an entry for each position.
  [[nodiscard]] Shape elements(int64_t columns) const {
    Shape shape = shape_of(results[0]);
    shape[shape.size() - 2] = length;
    shape.back() = columns;
    return shape;
  }

  [[nodiscard]] Operand<int32_t> ids(int64_t segments) const {
    require(length <= kMostPositions && segments <= kMostPositions, "too many to number");
    return {buffer("ids"), elements(1)};
  }

  [[nodiscard]] Windows checked_windows(int64_t outputs) const {
    const Windows windows{number("size"), number("stride"), number("lo")};
    require(windows.size > 0 && windows.stride > 0, "a window has no size or no stride");
    const int64_t most = std::max({windows.size, windows.stride, windows.lo, length, outputs});
    require(most <= kMostPositions && windows.lo >= -kMostPositions, "too many to number");
    return windows;
  }
};

template <class T>
void run_selection(const Call& call, const Input<T>& input, const Output<T>& output) {
  const bool has_ids = call.groups == "segments";
  Ranks ranks;
  for (size_t number = 0; number < call.operands.size(); ++number) {
    if (call.names[number] == "rank")
      ranks.emplace_back(call.operands[number], shape_of(call.results[0]));
  }
  const size_t count = output.results.size();
  const bool is_mode = call.kernel == "mode";
  require(
      is_mode ? ranks.empty() && count == 1 : count == ranks.size() || count == 2 * ranks.size(),
      "results do not match the ranks");
  for (size_t n = 0; n < ranks.size(); ++n) require(output.results[n].values, "a dtype is wrong");
  if (has_ids) return select_in_segments(call.pool, input, output, ranks, call.ids(output.outputs));
  // Sorting an element costs about as much as selecting among it this many times.
  constexpr int64_t kReadsWorthSorting = 4;
  const Windows windows = call.checked_windows(output.outputs);
  if (!is_mode && output.outputs > kReadsWorthSorting &&
      windows.size > kReadsWorthSorting * windows.stride) {
    return select_sliding(call.pool, input, output, ranks, windows);
  }
  const auto under = [&](int64_t number) { return Group::of(windows, number, 1, input.length); };
  select_in_groups(call.pool, input, output, ranks, 0, input.rows, under);  // an axis is one window
}

template <class T>
Links<T> links_of(const Call& call, const Output<T>& output) {
  require(output.outputs == call.length, "a prefix ends at each position");
  const bool is_transposed_sum = call.kernel == "sum" && call.optional("act_after") != 0;
  require(!call.has("winners") || (is_transposed_sum && !call.has("resets")),
          "only a transposed sum with no resets follows winners");
  return {call.operand_if_any<uint8_t>("resets"), call.operand_if_any<int32_t>("winners"),
          call.operand_if_any<T>("decay"),        call.operand_if_any<T>("loss"),
          call.optional("reverse") != 0,          call.optional("act_after") != 0,
          call.optional("holds_in_gaps") != 0,    std::max(call.optional("least_decay"), 0x1p-800)};
}

template <class T>
void require_floats(const Output<T>& output) {
  for (const Result<T>& result : output.results) require(result.values, "these are no integers");
}

// The cotangent of some windows, as the input of a walk.
template <class T>
Input<T> cotangent_of(const Call& call, const Input<T>& input) {
  Shape shape = call.elements(input.columns);
  shape[shape.size() - 2] = call.number("outputs");
  require(call.number("outputs") > 0, "there are no positions");
  // Its mask, which keeps every window, is the operand that is named so.
  return {{Operand<T>(call.buffer("cotangent"), shape)},
          Operand<uint8_t>(call.buffer("everything"), shape),
          input.rows,
          call.number("outputs"),
          input.columns,
          true};
}

// The kinds of group that a monoid has a kernel for. Over the others, XLA's own loops are as fast.
enum Kinds : uint8_t { kSegments = 1, kAxes = 2, kWindows = 4, kPrefixes = 8 };

template <template <class, class> class Monoid, int kKinds, class T>
void run_merge(const Call& call, const Input<T>& input, const Output<T>& output) {
  require(input.values.size() == Monoid<T, double>::kArrays, "the arrays do not suit the kernel");
  results_of(Monoid<T, double>{}, output.formula, [&](const auto& found) {
    require(output.results.size() <= found.size(), "too many results");
  });
  if constexpr ((kKinds & kSegments) != 0) {
    if (call.groups == "segments")
      return merge_segments<Monoid>(call.pool, input, output, call.ids(output.outputs));
  }
  if constexpr ((kKinds & kAxes) != 0) {
    if (call.groups == "axes") return merge_axes<Monoid>(call.pool, input, output);
  }
  if constexpr ((kKinds & kWindows) != 0) {
    if (call.groups == "windows") {
      require_floats(output);
      return merge_windows<Monoid>(call.pool, input, output, call.checked_windows(output.outputs));
    }
  }
  if constexpr ((kKinds & kPrefixes) != 0) {
    if (call.groups == "prefixes") {
      const Links<T> links = links_of(call, output);
      if constexpr (Monoid<T, Reals>::kArrays == 1) {
        if (is_panel(input, links, output))
          return walk_panel<Monoid<T, Reals>>(call.pool, input, links, output);
      }
      return Walk<T, Monoid<T, Reals>>(call.pool, input, links, output.formula).write_to(output);
    }
  }
  require(false, "there is no such kernel");
}

template <class Pulled, class T>
void run_window_gradient(const Call& call, const Input<T>& input, const Output<T>& output) {
  require(input.values.size() == Pulled::Merged::kArrays, "the arrays do not suit the kernel");
  require(call.groups == "windows" && output.outputs == call.length, "there is no such kernel");
  require_floats(output);
  pull_windows<Pulled>(call.pool, input, cotangent_of(call, input), output,
                       call.checked_windows(call.number("outputs")));
}

template <class Monoid, class T>
void run_prefix_gradient(const Call& call, const Input<T>& input, const Output<T>& output) {
  require(input.values.size() == Monoid::kArrays, "the arrays do not suit the kernel");
  require_floats(output);
  std::vector<int> wanted;
  for (const std::string& number : call.words("wanted")) {
    wanted.push_back(std::stoi(number));
    require(0 <= wanted.back() && wanted.back() <= Monoid::kArrays, "there is no such gradient");
  }
  require(!wanted.empty() && std::is_sorted(wanted.begin(), wanted.end()), "nothing is wanted");
  require(wanted.back() < Monoid::kArrays || call.has("decay"), "there is no such gradient");
  require(wanted.size() == output.results.size(), "results do not match what is wanted");
  const Links<T> links = links_of(call, output);
  const Walk<T, Monoid> walk(call.pool, input, links, output.formula);
  WalkBack(walk).pull(call.operand<T>("cotangent"), output, wanted);
}

template <int kSeries, bool kWeighted>
struct SecondMoments {
  template <class T, class V>
  using Bare = Moments<T, V, kSeries, kWeighted>;
  // A walk along prefixes counts for itself.
  template <class T, class V>
  using Whole = std::conditional_t<
      kWeighted, Counted<Bare<T, V>, V>,
      std::conditional_t<std::is_same_v<T, float>, SummedMoments<V, kSeries>, Bare<T, V>>>;
  // Windows and the chunks of an axis are short enough for one anchor, but a segment may not be.
  template <class T, class V>
  using OfAnyLength = std::conditional_t<std::is_same_v<Whole<T, V>, SummedMoments<V, kSeries>>,
                                         Reanchored<V, kSeries>, Whole<T, V>>;

  template <class T>
  static void run(const Call& call, const Input<T>& input, const Output<T>& output) {
    if constexpr (std::is_same_v<T, float>) {
      if (call.has("cotangent") && call.groups == "prefixes")
        return run_prefix_gradient<Bare<T, Reals>>(call, input, output);
      if (call.has("cotangent"))
        return run_window_gradient<PulledByMoments<Whole<T, Reals>>>(call, input, output);
    }
    require(!call.has("cotangent"), "there is no such kernel");
    if (call.groups == "prefixes") return run_merge<Bare, kPrefixes>(call, input, output);
    if (call.groups == "segments") return run_merge<OfAnyLength, kSegments>(call, input, output);
    run_merge<Whole, kAxes | kWindows>(call, input, output);
  }
};

template <bool kWeighted>
struct Means {
  template <class T, class V>
  using Bare = Mean<T, V, kWeighted>;

  template <class T>
  static void run(const Call& call, const Input<T>& input, const Output<T>& output) {
    constexpr bool kIsPlain = !kWeighted && std::is_same_v<T, float>;
    constexpr int kKinds = kIsPlain ? kPrefixes | kWindows | kSegments : kPrefixes;
    if (!call.has("cotangent")) return run_merge<Bare, kKinds>(call, input, output);
    if constexpr (kIsPlain) {
      if (call.groups == "windows")
        return run_window_gradient<PulledEvenly<true>>(call, input, output);
    }
    require(call.groups == "prefixes", "there is no such kernel");
    run_prefix_gradient<Bare<T, Reals>>(call, input, output);
  }
};

template <int kSign>
struct Extremes {
  template <class T, class V>
  using WithWinners = Extreme<T, V, kSign>;
  template <class T, class V>
  using Values = ExtremeValue<T, V, kSign>;
  template <class T, class V>
  using Finished = IfEnough<Values<T, V>, V>;

  template <class T>
  static void run(const Call& call, const Input<T>& input, const Output<T>& output) {
    if (call.groups == "prefixes" && output.results.size() == 1) {
      return run_merge<Values, kPrefixes>(call, input, output);
    }
    if constexpr (std::is_same_v<T, float>) {
      if (call.groups == "axes") return run_axes(call, input, output);
      if (call.has("empty")) return run_merge<Finished, kWindows>(call, input, output);
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (call.has("cotangent"))
        return run_window_gradient<PulledByWinners<WithWinners<T, Reals>>>(call, input, output);
      run_merge<WithWinners, kSegments | kPrefixes>(call, input, output);
    } else {
      run_merge<WithWinners, kPrefixes>(call, input, output);
    }
  }

  static void run_axes(const Call& call, const Input<float>& input, const Output<float>& output) {
    require(output.outputs == 1 && output.results.size() == 1, "an axis has one output");
    require(input.keeps_all && shape_of(call.buffer("x")) == call.elements(input.columns),
            "the arrays do not suit the kernel");
    require_floats(output);
    extremes_of_axes<kSign>(call.pool, input.x().start(0, 0), input.rows, input.length,
                            input.columns, output.results[0].values);
  }
};

template <class T, class V>
using FinishedSum = IfEnough<Sum<T, V>, V>;

template <class T>
void run_sum(const Call& call, const Input<T>& input, const Output<T>& output) {
  if constexpr (std::is_same_v<T, float>) {
    if (call.has("cotangent")) return run_window_gradient<PulledEvenly<false>>(call, input, output);
    if (call.has("empty")) return run_merge<FinishedSum, kWindows>(call, input, output);
  }
  run_merge<Sum, kSegments | kPrefixes>(call, input, output);
}

template <class T>
void run_product(const Call& call, const Input<T>& input, const Output<T>& output) {
  if constexpr (std::is_same_v<T, float>) {
    if (call.groups == "prefixes") {
      require(!call.has("decay"), "a product does not decay");
      return call.has("cotangent")
                 ? run_prefix_gradient<RunningProduct<T, Reals>>(call, input, output)
                 : run_merge<RunningProduct, kPrefixes>(call, input, output);
    }
  }
  run_merge<Product, kSegments | kAxes>(call, input, output);
}

template <class T>
void run_arithmetic(const Call& call, const Input<T>& input, const Output<T>& output) {
  const bool is_weighted = call.has("weights");
  if (call.kernel == "moments" && call.has("other")) {
    return (is_weighted ? SecondMoments<2, true>::run<T>
                        : SecondMoments<2, false>::run<T>)(call, input, output);
  }
  if (call.kernel == "moments") {
    return (is_weighted ? SecondMoments<1, true>::run<T>
                        : SecondMoments<1, false>::run<T>)(call, input, output);
  }
  if (call.kernel == "mean")
    return (is_weighted ? Means<true>::run<T> : Means<false>::run<T>)(call, input, output);
  if (call.kernel == "product") return run_product(call, input, output);
  if constexpr (std::is_same_v<T, float>) {
    if (call.kernel == "powers") return run_merge<Powers, kSegments>(call, input, output);
  }
  require(false, "there is no such kernel");
}

template <class T>
Formula formula_of(const Call& call) {
  double empty = 0;
  if (call.has("empty")) {
    require(call.buffer("empty").element_count() == 1, "empty is not one number");
    empty = *Operand<T>(call.buffer("empty"), shape_of(call.results[0])).start(0, 0);
  }
  return {call.optional("wants_parts") != 0,
          call.optional("has_root") != 0,
          call.optional("is_scaled") != 0,
          call.has("decay"),
          call.optional("ddof"),
          call.optional("least_weight"),
          call.optional("min_count"),
          empty};
}

bool can_skip_nan(const Call& call) {
  if (call.has("weights")) return false;
  if (call.groups == "prefixes") return call.kernel == "mean" || call.kernel == "moments";
  return call.groups == "windows" && call.kernel != "select" && call.kernel != "mode";
}

template <class T>
void run(const Call& call) {
  const Shape shape = shape_of(call.results[0]);
  require(shape.size() >= 3, "arrays need rows, positions and columns");
  const auto size = static_cast<int64_t>(call.results[0].element_count());
  if (size == 0) return;
  require(call.length > 0, "there are no positions");

  Output<T> output{{}, shape[shape.size() - 2], shape.back(), formula_of<T>(call)};
  for (const ffi::AnyBuffer& result : call.results) {
    require(shape_of(result) == shape, "the results differ in shape");
    if (result.element_type() == call.buffer("x").element_type()) {
      output.results.push_back({static_cast<T*>(result.untyped_data()), nullptr});
    } else {
      require(result.element_type() == ffi::S32, "a dtype is wrong");
      output.results.push_back({nullptr, static_cast<int32_t*>(result.untyped_data())});
    }
  }
  const auto mask = call.operand<uint8_t>("mask");
  const bool keeps_all = call.buffer("mask").element_count() == 1 && *mask.start(0, 0) != 0;
  Input<T> input{{},          mask,           size / output.outputs / output.columns,
                 call.length, output.columns, keeps_all};
  for (const char* name : {"x", "other", "weights"}) {
    if (call.has(name)) input.values.push_back(call.operand<T>(name));
  }
  input.skips_nan = call.optional("skips_nan") != 0;
  require(!input.skips_nan || (keeps_all && can_skip_nan(call)), "this kernel cannot skip NaN");

  if (call.kernel == "select" || call.kernel == "mode") return run_selection(call, input, output);
  if (call.kernel == "max") return Extremes<1>::run(call, input, output);
  if (call.kernel == "min") return Extremes<-1>::run(call, input, output);
  if constexpr (std::is_floating_point_v<T>) {
    if (call.kernel == "sum") return run_sum(call, input, output);
    return run_arithmetic(call, input, output);
  }
  require(false, "there is no such kernel");
}

ffi::Error handle(Pool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Dictionary attributes) try {
  require(!results.empty(), "results are missing");
  Call call{pool, {}, {}, attributes};
  for (size_t number = 0; number < operands.size(); ++number) {
    call.operands.push_back(operands.get<ffi::AnyBuffer>(number).value());
  }
  for (size_t number = 0; number < results.size(); ++number) {
    call.results.push_back(*results.get<ffi::AnyBuffer>(number).value());
  }
  require(call.names.size() == call.operands.size(), "the names do not match the operands");
  switch (call.buffer("x").element_type()) {
    case ffi::F32:
      run<float>(call);
      break;
    case ffi::F64:
      run<double>(call);
      break;
    default:
      require(call.buffer("x").element_type() == ffi::S32, "x is not float32, float64 or int32");
      run<int32_t>(call);
  }
  return ffi::Error::Success();
} catch (const std::bad_alloc&) {
  return {ffi::ErrorCode::kResourceExhausted, "jaxops: a compiled kernel ran out of memory"};
} catch (const std::exception& error) {
  return ffi::Error::InvalidArgument(std::string("jaxops: ") + error.what());
}

}  // namespace
}  // namespace jaxops

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxops_kernel, jaxops::handle,
    xla::ffi::Ffi::Bind().Ctx<xla::ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());

// How many of the wider builds this processor can run. Only the baseline build is asked.
extern "C" int jaxops_wider_builds() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return 0;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  return has_avx512 ? 2 : 1;
#else
  return 0;
#endif
}
#pragma GCC visibility pop
