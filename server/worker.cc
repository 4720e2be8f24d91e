#include "server/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <format>
#include <fstream>
#include <thread>

#include "server/clock.h"

namespace quantplan {
namespace {

using Clock = std::chrono::steady_clock;
// Both ends are the same program, so a message is only its strings, each after its length.
using Message = std::vector<std::string>;

constexpr int kWatchMilliseconds = 20;
constexpr int kLongWorkNiceness = 5;
// A worker that has grown beyond this is not kept for another task.
constexpr uint64_t kLargestIdleBytes = 200 << 20;

void Send(int channel, const Message& message) {
  std::string bytes;
  const auto add_size = [&](size_t size) {
    bytes.append(reinterpret_cast<const char*>(&size), sizeof size);
  };
  add_size(message.size());
  for (const std::string& item : message) {
    add_size(item.size());
    bytes += item;
  }
  // If the other end has gone, the next Receive tells.
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = send(channel, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

// Empty if the other end has gone.
Message Receive(int channel) {
  const auto fill = [&](void* data, size_t size) {
    for (size_t done = 0; done < size;) {
      const ssize_t got = recv(channel, static_cast<char*>(data) + done, size - done, MSG_WAITALL);
      if (got == 0 || (got < 0 && errno != EINTR)) return false;
      done += std::max<ssize_t>(got, 0);
    }
    return true;
  };
  size_t size = 0;
  if (!fill(&size, sizeof size)) return {};
  Message message(size);
  for (std::string& item : message) {
    if (!fill(&size, sizeof size)) return {};
    item.resize(size);
    if (!fill(item.data(), size)) return {};
  }
  return message;
}

void SendTask(int channel, const Task& task) {
  Send(channel, {task.kind, task.output, task.cache, task.is_local ? "local" : "upload"});
  for (const auto& [name, value] : task.fields) Send(channel, {"field", name, value});
  for (const auto& [part, file] : task.files) Send(channel, {"file", part, file.path, file.label});
  Send(channel, {"run"});
}

std::optional<Task> ReceiveTask(int channel) {
  Message message = Receive(channel);
  if (message.empty()) return std::nullopt;
  Task task{message[0], {}, {}, message[1], message[2], message[3] == "local"};
  while (!(message = Receive(channel)).empty()) {
    if (message[0] == "run") return task;
    if (message[0] == "field") task.fields.emplace_back(message[1], message[2]);
    if (message[0] == "file") task.files[message[1]] = {message[2], message[3]};
  }
  return std::nullopt;
}

// Workers share the cores, so none may spin while it waits. The token is not theirs to know.
std::vector<const char*> WorkerEnvironment() {
  std::vector<const char*> variables = {"OPENBLAS_NUM_THREADS=1", "OMP_WAIT_POLICY=passive"};
  for (char** variable = environ; *variable; ++variable) {
    if (!std::string_view(*variable).starts_with("QUANTPLAN_TOKEN="))
      variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

Reply Crashed(int status) {
  const std::string how = WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                              : std::format("exit code {}", WEXITSTATUS(status));
  return Aborted(500, "crash", std::format("the job's process ended without an answer ({})", how));
}

}  // namespace

Reply Cancelled() { return Aborted(409, "cancelled", "the job was cancelled"); }

void Worker::Start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Refusal(503, std::format("cannot start a worker: {}", std::strerror(errno)));
  channel_ = Descriptor(ends[0]);
  const Descriptor childs_end(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, childs_end.get(), STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // In a group of its own, it is spared the terminal's Ctrl-C, which is the parent's to act on.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const std::array<const char*, 3> arguments = {"quantplan", kWorkerCommand, nullptr};
  const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, &attributes,
                                const_cast<char* const*>(arguments.data()),
                                const_cast<char* const*>(WorkerEnvironment().data()));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return;
  pid_ = 0;
  throw Refusal(503, std::format("cannot start a worker: {}", std::strerror(error)));
}

double Worker::ProcessSeconds() const {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &used);
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

double Worker::TaskSeconds() const { return ProcessSeconds() - seconds_before_task_; }

// On Linux each thread has a priority of its own. The worker's group names them all.
void Worker::LowerPriority() {
  if (pid_ == 0) Start();
  setpriority(PRIO_PGRP, pid_, kLongWorkNiceness);
}

int Worker::Kill() {
  int status = 0;
  if (pid_ == 0) return status;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status;
}

Reply Worker::Run(const Task& task, const WorkLimits& limits, const ShouldStop& should_stop,
                  const Progress& progress) {
  if (pid_ != 0 && waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = 0;  // It died while idle.
  if (pid_ == 0) Start();
  seconds_before_task_ = ProcessSeconds();
  SendTask(channel_.get(), task);
  Reply reply = Watch(limits, should_stop, progress);
  if (pid_ != 0 && ResidentBytes(pid_) > kLargestIdleBytes) Kill();
  return reply;
}

// Memory is watched, not capped: a cap counts what the runtime reserves and never touches, and
// some libraries answer a failed allocation by trying for ever.
Reply Worker::Watch(const WorkLimits& limits, const ShouldStop& should_stop,
                    const Progress& progress) {
  const auto start = Clock::now();
  const auto abandon = [&](Reply reply) {
    Kill();
    return reply;
  };
  while (true) {
    pollfd channel{channel_.get(), POLLIN};
    if (poll(&channel, 1, kWatchMilliseconds) > 0) {
      Message message = Receive(channel.fd);
      if (message.empty()) return Crashed(Kill());
      if (message[0] == "reply") return {std::stoi(message[1]), std::move(message[3]), message[2]};
      if (progress) progress(message[1], std::stoi(message[2]), std::stoi(message[3]));
    }
    if (should_stop()) return abandon(Cancelled());
    if (SecondsSince(start) > limits.seconds) {
      return abandon(Aborted(
          422, "time_limit",
          std::format("the job ran past the limit of {} s, which `serve --job-seconds` sets",
                      limits.seconds)));
    }
    if (ResidentBytes(pid_) > limits.memory_bytes) {
      return abandon(Aborted(422, "memory_limit",
                             std::format("the job needs more than the limit of {} MiB of memory, "
                                         "which `serve --job-memory` sets",
                                         limits.memory_bytes >> 20)));
    }
  }
}

void ServeTasks() {
  constexpr int kChannel = STDIN_FILENO;
  // A service manager signals every process at once, and the parent may want to finish the job.
  std::signal(SIGTERM, SIG_IGN);
  // If the machine itself runs out of memory, a worker should go first.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  std::thread([] {
    pollfd hang_up{kChannel, POLLRDHUP};
    while (poll(&hang_up, 1, -1) <= 0) {
    }
    _exit(0);
  }).detach();

  while (const std::optional<Task> task = ReceiveTask(kChannel)) {
    Clock::time_point told;
    const Reply reply = RunTask(*task, [&](std::string_view stage, int done, int total) {
      if (done > 0 && Clock::now() - told < std::chrono::milliseconds(kWatchMilliseconds)) return;
      told = Clock::now();
      Send(kChannel, {"progress", std::string(stage), std::to_string(done), std::to_string(total)});
    });
    Send(kChannel, {"reply", std::to_string(reply.status), reply.content_type, reply.body});
  }
}

}  // namespace quantplan
