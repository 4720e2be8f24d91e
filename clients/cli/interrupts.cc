#include "clients/cli/interrupts.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace quantplan::cli {
namespace {

// A signal mask would not do: the libraries start threads of their own, some before main.
std::atomic<int> deferrals = 0;
std::atomic<int> pending = 0;
std::atomic<int> last_signal = 0;

// By the signal itself, so that a shell's loop stops too.
void Die(int signal) {
  if (isatty(STDERR_FILENO)) [[maybe_unused]]
    const ssize_t past_the_progress_bar = write(STDERR_FILENO, "\n", 1);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void OnInterrupt(int signal) {
  last_signal = signal;
  ++pending;
  if (deferrals == 0) Die(signal);
}

}  // namespace

void HandleInterrupts() {
  std::signal(SIGINT, OnInterrupt);
  std::signal(SIGTERM, OnInterrupt);
  if (std::signal(SIGHUP, OnInterrupt) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // Under nohup.
}

DeferInterrupts::DeferInterrupts() {
  // If another thread is already ending the program, nothing more may begin.
  if (deferrals++ == 0 && pending > 0) Die(last_signal);
}

DeferInterrupts::~DeferInterrupts() {
  if (--deferrals > 0 || pending == 0) return;
  Die(last_signal);
}

int PendingInterrupts() { return pending; }

void ForgetInterrupts() { pending = 0; }

}  // namespace quantplan::cli
