#include "server/lanes.h"

namespace quantplan {
namespace {

// Of processor time, so that a busy machine makes no task long. A plan from a large profile takes
// about a tenth of this.
constexpr double kQuickSeconds = 0.5;

// More than there are job workers, since these tasks mostly use one thread.
int LaneWidth(const ServerSettings& settings) { return settings.workers + 2; }

}  // namespace

Lanes::Lanes(const ServerSettings& settings, Slots& waiting_callers)
    : limits_(settings.job),
      waiting_callers_(waiting_callers),
      quick_lane_(LaneWidth(settings), settings.queue, Slots::Order::kOldestAndNewestInTurn),
      long_lane_(LaneWidth(settings), settings.queue) {}

Reply Lanes::Run(const Task& task, const ShouldStop& should_stop) {
  std::optional<Reply> reply = StartInQuickLane(task, should_stop);
  return reply ? std::move(*reply) : QueueForLongLane(task, should_stop);
}

std::optional<Reply> Lanes::StartInQuickLane(const Task& task, const ShouldStop& should_stop) {
  Slots::Slot quick_slot = quick_lane_.Take(should_stop);
  if (!quick_slot) return Cancelled();
  Slots::Slot long_slot;
  Slots::Slot caller;
  bool must_queue = false;
  std::unique_ptr<Worker> worker = TakeIdleWorker();
  const auto move_to_long_lane = [&] {
    caller = waiting_callers_.TryTake();
    if (caller) long_slot = long_lane_.TryTake();
    must_queue = !long_slot;
    if (must_queue) return;
    worker->LowerPriority();
    quick_slot.reset();
  };
  Reply reply = worker->Run(task, limits_, [&] {
    if (quick_slot && worker->TaskSeconds() > kQuickSeconds) move_to_long_lane();
    return must_queue || should_stop();
  });
  if (must_queue) return std::nullopt;
  // A process cannot regain its priority, so the worker of a long task is not kept.
  if (!long_slot) {
    const std::scoped_lock lock(mutex_);
    idle_workers_.push_back(std::move(worker));
  }
  return reply;
}

Reply Lanes::QueueForLongLane(const Task& task, const ShouldStop& should_stop) {
  const Slots::Slot caller = waiting_callers_.Take();
  const Slots::Slot slot = long_lane_.Take(should_stop);
  if (!slot) return Cancelled();
  Worker worker;
  worker.LowerPriority();
  return worker.Run(task, limits_, should_stop);
}

std::unique_ptr<Worker> Lanes::TakeIdleWorker() {
  const std::scoped_lock lock(mutex_);
  if (idle_workers_.empty()) return std::make_unique<Worker>();
  std::unique_ptr<Worker> last_used = std::move(idle_workers_.back());
  idle_workers_.pop_back();
  return last_used;
}

}  // namespace quantplan
