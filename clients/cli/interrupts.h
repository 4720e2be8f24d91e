// Ctrl-C, SIGTERM and SIGHUP end the program at once, except where it has asked to be spared.
#pragma once

namespace quantplan::cli {

void HandleInterrupts();

// While one of these lives, an interrupt is only counted. It takes effect when the last has gone.
class DeferInterrupts {
 public:
  DeferInterrupts();
  DeferInterrupts(const DeferInterrupts&) = delete;
  DeferInterrupts& operator=(const DeferInterrupts&) = delete;
  ~DeferInterrupts();
};

int PendingInterrupts();
// For a command whose normal end is an interrupt.
void ForgetInterrupts();

}  // namespace quantplan::cli
