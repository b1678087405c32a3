// The one entry that XLA calls. It checks every shape, so that no kernel need trust its caller.

#include <limits>
#include <new>
#include <string>
#include <string_view>

#include "axes.h"
#include "monoids.h"
#include "segments.h"
#include "selection.h"
#include "sliding.h"
#include "windows.h"

namespace jaxops {
namespace {

constexpr int64_t kMostPositions = std::numeric_limits<int32_t>::max();

// The operands are x, the mask, any ids and then any ranks.
struct Call {
  Pool& pool;
  std::vector<ffi::AnyBuffer> operands;
  std::vector<ffi::AnyBuffer> results;
  ffi::Dictionary attributes;
  std::string_view kernel = attributes.get<std::string_view>("kernel").value();
  std::string_view groups = attributes.get<std::string_view>("groups").value();
  int64_t length = number("length");
  Divisor divisor{number("ddof"), number("least")};

  [[nodiscard]] int64_t number(const char* name) const { return *attributes.get<int64_t>(name); }

  // The shape that an operand broadcasts to, if it has an entry for each position.
  [[nodiscard]] Shape elements(int64_t columns) const {
    Shape shape = shape_of(results[0]);
    shape[shape.size() - 2] = length;
    shape.back() = columns;
    return shape;
  }

  [[nodiscard]] Operand<int32_t> ids(int64_t segments) const {
    require(operands.size() > 2, "the ids are missing");
    require(length <= kMostPositions && segments <= kMostPositions, "too many to number");
    return {operands[2], elements(1)};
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
  for (size_t number = has_ids ? 3 : 2; number < call.operands.size(); ++number) {
    ranks.emplace_back(call.operands[number], shape_of(call.results[0]));
  }
  const size_t count = output.results.size();
  require(count == ranks.size() || count == 2 * ranks.size(), "results do not match the ranks");
  if (has_ids) return select_in_segments(call.pool, input, output, ranks, call.ids(output.outputs));
  // Sorting an element costs about as much as selecting among it this many times.
  constexpr int64_t kReadsWorthSorting = 4;
  const Windows windows = call.checked_windows(output.outputs);
  if (output.outputs > kReadsWorthSorting && windows.size > kReadsWorthSorting * windows.stride) {
    return select_sliding(call.pool, input, output, ranks, windows);
  }
  const auto under = [&](int64_t number) { return Group::of(windows, number, 1, input.length); };
  select_in_groups(call.pool, input, output, ranks, 0, input.rows, under);  // an axis is one window
}

template <template <class, class> class Monoid, bool kHasAxes = false, class T>
void run_merge(const Call& call, const Input<T>& input, const Output<T>& output) {
  require(output.results.size() <= Monoid<T, double>{}.results({}).size(), "too many results");
  if (call.groups == "segments") {
    return merge_segments<Monoid>(call.pool, input, output, call.ids(output.outputs));
  }
  // Over axes and windows, XLA's own loops are as fast for the other monoids.
  if constexpr (kHasAxes) {
    if (call.groups == "axes") return merge_axes<Monoid>(call.pool, input, output);
  }
  if constexpr (std::is_same_v<Monoid<T, double>, Moments<T, double>>) {
    return merge_windows<Monoid>(call.pool, input, output, call.checked_windows(output.outputs));
  }
  require(false, "there is no such kernel");
}

template <class T>
void run(const Call& call) {
  const Shape shape = shape_of(call.results[0]);
  require(shape.size() >= 3, "arrays need rows, positions and columns");
  const auto size = static_cast<int64_t>(call.results[0].element_count());
  if (size == 0) return;
  require(call.length > 0, "there are no positions");

  Output<T> output{{}, shape[shape.size() - 2], shape.back(), call.divisor};
  for (const ffi::AnyBuffer& result : call.results) {
    require(shape_of(result) == shape, "the results differ in shape");
    if (result.element_type() == ffi::S32) {
      output.results.push_back({nullptr, static_cast<int32_t*>(result.untyped_data())});
    } else {
      require(result.element_type() == call.operands[0].element_type(), "a dtype is wrong");
      output.results.push_back({static_cast<T*>(result.untyped_data()), nullptr});
    }
  }
  const Operand<T> x(call.operands[0], call.elements(output.columns));
  const Operand<uint8_t> mask(call.operands[1], call.elements(output.columns));
  const int64_t rows = size / output.outputs / output.columns;
  const bool keeps_all = call.operands[1].element_count() == 1 && *mask.start(0, 0) != 0;
  const Input<T> input{x, mask, rows, call.length, output.columns, keeps_all};

  if (call.kernel == "max") return run_merge<Max>(call, input, output);
  if (call.kernel == "min") return run_merge<Min>(call, input, output);
  if (call.kernel == "moments") return run_merge<Moments, true>(call, input, output);
  if (call.kernel == "product") return run_merge<Product, true>(call, input, output);
  if (call.kernel == "sum") return run_merge<Sum>(call, input, output);
  if constexpr (std::is_same_v<T, float>) {
    if (call.kernel == "powers") return run_merge<Powers>(call, input, output);
  }
  require(call.kernel == "select", "there is no such kernel");
  run_selection(call, input, output);
}

ffi::Error handle(Pool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Dictionary attributes) try {
  require(operands.size() >= 2 && !results.empty(), "arrays are missing");
  Call call{pool, {}, {}, attributes};
  for (size_t number = 0; number < operands.size(); ++number) {
    call.operands.push_back(operands.get<ffi::AnyBuffer>(number).value());
  }
  for (size_t number = 0; number < results.size(); ++number) {
    call.results.push_back(*results.get<ffi::AnyBuffer>(number).value());
  }
  const auto dtype = call.operands[0].element_type();
  require(dtype == ffi::F32 || dtype == ffi::F64, "x is neither float32 nor float64");
  dtype == ffi::F32 ? run<float>(call) : run<double>(call);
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
