#include "src/base/workers.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>

namespace quantplan {

void Workers::For(int count, const std::function<void(int)>& body) const {
  std::exception_ptr failure;
  std::atomic<bool> failed = false;
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (count > 1 && threads > 1)
  for (int i = 0; i < count; ++i) {
    if (failed) continue;
    try {
      body(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Workers::For(std::string_view stage, int count, const std::function<void(int)>& body) const {
  std::mutex mutex;
  int done = 0;
  Report(stage, 0, count);
  For(count, [&](int i) {
    body(i);
    const std::scoped_lock lock(mutex);
    Report(stage, ++done, count);
  });
}

}  // namespace quantplan
