#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "server/worker.h"

namespace quantplan {

// A counting semaphore with a bounded queue, which a caller can leave.
class Slots {
 public:
  enum class Order {
    kOldestFirst,
    // A newcomer need not wait behind a whole burst, and the oldest still has every second turn.
    kOldestAndNewestInTurn,
  };

  struct Release {
    void operator()(Slots* slots) const;
  };
  // Holds one slot while it is not null.
  using Slot = std::unique_ptr<Slots, Release>;

  Slots(int count, int queue, Order order = Order::kOldestFirst)
      : free_(count), queue_(queue), order_(order) {}

  // Null unless a slot is free and nobody waits for it.
  Slot TryTake();
  // Waits for its turn, or gives null once `should_stop` says so. A full queue is thrown as a
  // Refusal.
  Slot Take(const ShouldStop& should_stop = [] { return false; });

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int free_;
  const int queue_;
  const Order order_;
  std::list<int64_t> tickets_;  // Of those who wait, oldest first.
  int64_t arrivals_ = 0;
  bool newest_is_next_ = false;
};

}  // namespace quantplan
