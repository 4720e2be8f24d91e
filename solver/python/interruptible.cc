#include "solver/python/interruptible.h"

#include <nanobind/nanobind.h>

#include <chrono>
#include <future>

namespace gp::python {
namespace {

// Too short for a person to notice, and long enough to leave the GIL to other threads.
constexpr std::chrono::milliseconds kSignalInterval{50};

bool OnMainThread() {
  const auto threading = nanobind::module_::import_("threading");
  return threading.attr("current_thread")().is(threading.attr("main_thread")());
}

bool IsDoneAfterWaiting(const std::future<void>& running) {
  const nanobind::gil_scoped_release released;
  return running.wait_for(kSignalInterval) == std::future_status::ready;
}

}  // namespace

void RunInterruptibly(const std::function<void(const std::stop_token&)>& work) {
  // Python runs signal handlers on its main thread only, so no other has any to wait for.
  if (!OnMainThread()) {
    const nanobind::gil_scoped_release released;
    work({});
    return;
  }
  std::stop_source stop;
  std::future<void> running = std::async(std::launch::async, work, stop.get_token());
  while (!IsDoneAfterWaiting(running)) {
    if (PyErr_CheckSignals() == 0) continue;
    stop.request_stop();
    {
      const nanobind::gil_scoped_release released;
      running.wait();
    }
    throw nanobind::python_error();
  }
  running.get();
}

}  // namespace gp::python
