#include "base/child_process.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/files.h"

namespace estafet {
namespace {

constexpr const char* kThisExecutable = "/proc/self/exe";

std::vector<char*> to_c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& overrides) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!overrides.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : overrides) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

// The real path gives the child its proper name in `ps`. The link still works after the file has been replaced.
std::string this_executable() {
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(kThisExecutable, error);
  return error ? kThisExecutable : path.string();
}

// Everything is prepared before the fork: after it, a threaded process may not allocate.
struct Launch {
  std::vector<char*> arguments;
  std::vector<char*> environment;
  std::optional<cpu_set_t> cpus;
  int output = -1;
  int inherited = -1;
  int failure_pipe = -1;
  pid_t parent = 0;
};

[[noreturn]] void become_child(const Launch& launch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launch.parent) _exit(127);
  setpgid(0, 0);
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  // Outside the terminal's foreground group, logging could otherwise stop the process.
  std::signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (launch.output >= 0) {
    dup2(launch.output, STDOUT_FILENO);
    dup2(launch.output, STDERR_FILENO);
  }
  if (launch.inherited >= 0) fcntl(launch.inherited, F_SETFD, 0);
  if (!launch.cpus || sched_setaffinity(0, sizeof(cpu_set_t), &*launch.cpus) == 0) {
    execvpe(launch.arguments[0], launch.arguments.data(), launch.environment.data());
  }
  const int reason = errno;
  _exit(write(launch.failure_pipe, &reason, sizeof reason) < 0 ? 126 : 127);
}

// A child that inherited a listening socket would keep its port, and its clients' connections, open.
void close_descriptors_on_exec() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (descriptor > STDERR_FILENO) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
}

// Whoever started this process may have left SIGCHLD ignored. The system would then reap each child in silence, and
// a crash would pass for success.
void keep_exit_statuses() {
  struct sigaction action{};
  if (sigaction(SIGCHLD, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) std::signal(SIGCHLD, SIG_DFL);
}

}  // namespace

std::string ExitStatus::to_string() const {
  return signal != 0 ? fmt::format("was killed by signal {}", signal) : fmt::format("exited with status {}", code);
}

ChildProcess::ChildProcess(const ChildOptions& options) {
  std::vector<std::string> arguments = options.args;
  arguments.insert(arguments.begin(), options.program.empty() ? this_executable() : options.program.string());
  std::vector<std::string> environment = environment_with(options.environment);
  Launch launch{.arguments = to_c_strings(arguments), .environment = to_c_strings(environment), .parent = getpid()};
  if (!options.cpus.empty()) launch.cpus.emplace();
  for (const int cpu : options.cpus) CPU_SET(cpu, &*launch.cpus);

  FileDescriptor output;
  if (!options.output.empty()) {
    output = FileDescriptor(open(options.output.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
    if (!output) fail(ErrorKind::kUnavailable, "cannot write {}: {}", options.output.string(), system_error_text());
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(ErrorKind::kUnavailable, "cannot make a pipe: {}", system_error_text());
  const FileDescriptor failures(ends[0]);
  {
    const FileDescriptor write_end(ends[1]);
    launch.output = output.get();
    launch.inherited = options.inherited_descriptor;
    launch.failure_pipe = write_end.get();
    close_descriptors_on_exec();
    keep_exit_statuses();
    pid_ = fork();
    if (pid_ == 0) become_child(launch);
    if (pid_ < 0) fail(ErrorKind::kUnavailable, "cannot start a process: {}", system_error_text());
  }
  int reason = 0;
  if (TEMP_FAILURE_RETRY(read(failures.get(), &reason, sizeof reason)) > 0) {
    wait();
    errno = reason;
    fail(ErrorKind::kUnavailable, "cannot run {}: {}", arguments.front(), system_error_text());
  }
}

ChildProcess::~ChildProcess() {
  signal(SIGKILL);
  wait();
}

void ChildProcess::signal(int number) {
  if (!poll()) kill(pid_, number);
}

bool ChildProcess::is_stopped() const {
  siginfo_t news{};
  return !status_ && waitid(P_PID, pid_, &news, WSTOPPED | WNOHANG | WNOWAIT) == 0 && news.si_pid == pid_;
}

std::optional<ExitStatus> ChildProcess::poll() {
  reap(WNOHANG);
  return status_;
}

ExitStatus ChildProcess::wait() {
  reap(0);
  return *status_;
}

void ChildProcess::reap(int flags) {
  if (status_) return;
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid_, &status, flags)) == 0) return;
  status_ = WIFSIGNALED(status) ? ExitStatus{.signal = WTERMSIG(status)} : ExitStatus{.code = WEXITSTATUS(status)};
}

int free_loopback_port() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (!probe || bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    fail(ErrorKind::kUnavailable, "cannot find a free loopback port: {}", system_error_text());
  }
  return ntohs(address.sin_port);
}

}  // namespace estafet
