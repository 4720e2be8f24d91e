// After a crash the heap may be corrupt and its locks held, so a signal handler can do very little.
// This one only starts the program afresh in the same process. That ends the other threads, and
// leaves the cleaning up to ordinary code.
#include "clients/cli/crashes.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <iostream>

#include "clients/cli/commands.h"
#include "src/base/errors.h"
#include "src/base/files.h"

namespace quantplan::cli {
namespace {

// What the handler passes on. The text is made beforehand, and is never freed.
std::array<const char*, NSIG> crash_messages;
const char* crash_scratch_owner;
const char* crash_output;

void OnCrash(int signal) {
  execl("/proc/self/exe", "quantplan", kCrashedCommand, crash_messages[signal], crash_scratch_owner,
        crash_output, nullptr);
  _exit(kInternalError);
}

}  // namespace

void HandleCrashes(const std::string& output, bool reads_model) {
  crash_scratch_owner = strdup(ScratchFolder::Owner().c_str());
  crash_output = strdup(output.c_str());
  // A handler cannot run on a stack that has overflowed.
  static std::array<char, 1 << 16> bytes;
  const stack_t stack{.ss_sp = bytes.data(), .ss_size = bytes.size()};
  sigaltstack(&stack, nullptr);

  struct sigaction action{};
  action.sa_handler = OnCrash;
  action.sa_flags = SA_ONSTACK;
  const char* advice =
      reads_model ? ". A malformed model can cause this: check that it runs in its own runtime"
                  : "";
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    const std::string message = std::format("crashed ({}){}", strsignal(signal), advice);
    crash_messages[signal] = strdup(message.c_str());
    sigaction(signal, &action, nullptr);
  }
}

int RunCrashed(std::span<char*> arguments) {
  if (arguments.size() != 3) throw InputError("there is no command '{}'", kCrashedCommand);
  const char* past_the_progress_bar = isatty(STDERR_FILENO) ? "\n" : "";
  std::cerr << past_the_progress_bar << "quantplan: " << arguments[0] << '\n';
  std::error_code none;
  ScratchFolder::RemoveAbandoned(arguments[1], std::filesystem::temp_directory_path(none));
  ScratchFolder::RemoveAbandoned(arguments[1], arguments[2]);
  return kInternalError;
}

}  // namespace quantplan::cli
