// Work shared out over XLA's own thread pool.
#pragma once

#include <atomic>
#include <cfenv>
#include <functional>
#include <future>
#include <memory>

#include "arrays.h"

namespace jaxops {

using Pool = ffi::ThreadPool;

// Waking a thread takes about as long as merging this many elements.
constexpr int64_t kElementsPerTask = 1 << 15;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Tasks that any thread may take. It is shared, because a helper may start only after the call has
// returned, and must then find the queue empty and not freed.
struct TaskQueue {
  std::vector<std::packaged_task<void()>> tasks;
  std::atomic<size_t> next = 0;
  std::fenv_t floats{};  // the caller's, so that every thread treats subnormal numbers alike

  void work() {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&floats);
    for (size_t task = next++; task < tasks.size(); task = next++) tasks[task]();
    std::fesetenv(&own);
  }
};

// Calls `body(begin, end)` on ranges that cover `count` items of about `elements` each.
inline void in_parallel(Pool& pool, int64_t count, int64_t elements,
                        const std::function<void(int64_t, int64_t)>& body) {
  const int64_t per_task = ceil_div(kElementsPerTask, std::max<int64_t>(elements, 1));
  const int64_t threads = std::min(ceil_div(count, per_task), pool.num_threads());
  if (threads <= 1) return body(0, count);
  const auto queue = std::make_shared<TaskQueue>();
  std::fegetenv(&queue->floats);
  std::vector<std::future<void>> outcomes;
  for (int64_t begin = 0; begin < count; begin += per_task) {
    queue->tasks.emplace_back([&, begin] { body(begin, std::min(count, begin + per_task)); });
    outcomes.push_back(queue->tasks.back().get_future());
  }
  try {
    for (int64_t helper = 1; helper < threads; ++helper) pool.Schedule([queue] { queue->work(); });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): fewer helpers will do
  }
  // This thread takes tasks too. It then waits only for those that a helper has already begun, so
  // it cannot hang if the pool's threads are all busy.
  queue->work();
  // All tasks must end before any error is thrown, because that would free what they use.
  for (const auto& outcome : outcomes) outcome.wait();
  for (auto& outcome : outcomes) outcome.get();
}

}  // namespace jaxops
