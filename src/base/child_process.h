#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace estafet {

struct ChildOptions {
  // Empty for this executable.
  std::filesystem::path program;
  // Without the program's name.
  std::vector<std::string> args;
  // Set on top of this process's environment.
  std::map<std::string, std::string> environment;
  // The CPUs that it may run on. Empty for the same as this process.
  std::vector<int> cpus;
  // A file for its standard output and error. Empty to share this process's.
  std::filesystem::path output;
  // A descriptor that stays open in the child, under the same number, or -1.
  int inherited_descriptor = -1;
};

struct ExitStatus {
  int code = 0;
  // The signal that killed it, or 0.
  int signal = 0;

  bool succeeded() const { return code == 0 && signal == 0; }
  // "exited with status 1" or "was killed by signal 9".
  std::string to_string() const;
};

// A process that never outlives this object, nor the thread that made it, even if this process gets SIGKILL. It has
// a process group of its own, so a terminal's Ctrl-C reaches only the parent, which decides the order of stopping.
class ChildProcess {
 public:
  // Throws Error if the program cannot be run.
  explicit ChildProcess(const ChildOptions& options);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  int pid() const { return pid_; }
  // Does nothing once the process has ended.
  void signal(int number);
  // As by SIGSTOP.
  bool is_stopped() const;
  // Empty while it runs.
  std::optional<ExitStatus> poll();
  ExitStatus wait();

 private:
  void reap(int flags);

  int pid_ = -1;
  std::optional<ExitStatus> status_;
};

// A loopback port that is free now, for a child to listen on.
int free_loopback_port();

}  // namespace estafet
