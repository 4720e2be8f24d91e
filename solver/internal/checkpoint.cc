#include "solver/internal/checkpoint.h"

#include <cmath>
#include <future>
#include <memory>
#include <thread>
#include <utility>

namespace gp::internal {
namespace {

// Reading the clock costs about as much as one step.
constexpr std::size_t kStepsBetweenLooks = 1000;

struct Interrupted : std::exception {
  explicit Interrupted(Status status) : status(status) {}
  Status status;
};

struct Watch {
  const Limits* limits = nullptr;  // Null where nothing can interrupt.
  std::size_t steps_since_look = 0;
};

thread_local Watch current_watch;

void LookAtLimits() {
  if (const auto status = current_watch.limits->Interruption()) throw Interrupted(*status);
}

}  // namespace

std::optional<Status> Interruptible(const Limits& limits, const std::function<void()>& work) {
  const Options& options = limits.options();
  const bool can_end = std::isfinite(options.max_seconds) || options.stop.stop_possible();
  Watch outer = std::exchange(current_watch, {can_end ? &limits : nullptr});
  const auto restore = [](Watch* saved) { current_watch = *saved; };
  const std::unique_ptr<Watch, decltype(restore)> at_the_end(&outer, restore);
  try {
    work();
  } catch (const Interrupted& interruption) {
    return interruption.status;
  }
  return std::nullopt;
}

void Checkpoint(std::size_t steps) {
  if (!current_watch.limits) return;
  current_watch.steps_since_look += steps;
  if (current_watch.steps_since_look < kStepsBetweenLooks) return;
  current_watch.steps_since_look = 0;
  LookAtLimits();
}

void RequireSeconds(double seconds) {
  if (current_watch.limits && current_watch.limits->RemainingOptions().max_seconds < seconds) {
    throw Interrupted(Status::kTimeLimit);
  }
}

void RunOrAbandon(std::function<void()> call) {
  if (!current_watch.limits) return call();
  std::packaged_task<void()> task(std::move(call));
  std::future<void> end = task.get_future();
  std::thread(std::move(task)).detach();
  while (end.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) LookAtLimits();
  end.get();
}

}  // namespace gp::internal
