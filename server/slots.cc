#include "server/slots.h"

namespace quantplan {

void Slots::Release::operator()(Slots* slots) const {
  const std::scoped_lock lock(slots->mutex_);
  ++slots->free_;
  slots->changed_.notify_all();
}

Slots::Slot Slots::TryTake() {
  const std::scoped_lock lock(mutex_);
  if (free_ <= std::ssize(tickets_)) return nullptr;
  --free_;
  return Slot(this);
}

Slots::Slot Slots::Take(const ShouldStop& should_stop) {
  std::unique_lock lock(mutex_);
  if (std::ssize(tickets_) >= queue_ + free_)
    throw Refusal(503, "too many requests are waiting: try again shortly");
  const int64_t ticket = ++arrivals_;
  tickets_.push_back(ticket);
  const auto has_turn = [&] {
    return free_ > 0 && ticket == (newest_is_next_ ? tickets_.back() : tickets_.front());
  };
  while (!has_turn() && !should_stop()) changed_.wait_for(lock, std::chrono::milliseconds(50));
  const bool is_served = has_turn();
  tickets_.remove(ticket);
  changed_.notify_all();
  if (!is_served) return nullptr;
  --free_;
  if (order_ == Order::kOldestAndNewestInTurn) newest_is_next_ = !newest_is_next_;
  return Slot(this);
}

}  // namespace quantplan
