#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/commands/commands.h"
#include "cli/flags/environment.h"
#include "cli/flags/text_parsing.h"

namespace estafet {
namespace {

struct Subcommand {
  const char* name;
  const char* summary;
  int (*run)(std::span<const std::string> args);
};

constexpr std::array kSubcommands{
    Subcommand{"serve", "Serve a model through the OpenAI API", run_serve},
    Subcommand{"up", "Start prefill and decode instances and their router on this machine", run_up},
    Subcommand{"chat", "Talk to a running server", run_chat},
    Subcommand{"run-batch", "Answer an OpenAI batch file", run_batch},
    Subcommand{"router", "Route requests to prefill and decode instances", run_router},
    Subcommand{"bench", "Measure this machine and the server on it", run_bench},
    Subcommand{"worker", "Run one rank of a server, which starts it", run_worker},
};

void print_usage(std::FILE* stream) {
  fmt::print(stream, "Usage: estafet COMMAND [FLAGS]\n\nCommands:\n");
  for (const Subcommand& command : kSubcommands) fmt::print(stream, "  {:11}{}\n", command.name, command.summary);
  fmt::print(stream,
             "\n`estafet COMMAND --help` lists a command's flags, and `estafet --version` prints the version.\n");
}

// A variable rather than a flag, so that it holds from the first line and in every child.
void apply_log_format() {
  const std::string format = environment_text("ESTAFET_LOG_FORMAT").value_or("text");
  if (format == "json") return log_as_json();
  if (format != "text") fail(ErrorKind::kInvalid, "ESTAFET_LOG_FORMAT must be text or json, not '{}'", format);
}

int dispatch(std::span<const std::string> args) {
  if (args.empty()) {
    print_usage(stderr);
    return EXIT_FAILURE;
  }
  const std::string& word = args.front();
  if (word == "--help" || word == "-h" || word == "help") {
    print_usage(stdout);
    return EXIT_SUCCESS;
  }
  if (word == "--version" || word == "-v") {
    fmt::print("estafet {}\n", version());
    return EXIT_SUCCESS;
  }
  apply_log_format();
  apply_logging_level();
  std::vector<std::string> names;
  for (const Subcommand& command : kSubcommands) {
    if (word == command.name) return command.run(args.subspan(1));
    names.emplace_back(command.name);
  }
  const std::string hint = suggestion(word, names);
  fail(ErrorKind::kInvalid, "unknown command '{}'{}", word, hint.empty() ? "; --help lists the commands" : hint);
}

}  // namespace
}  // namespace estafet

int main(int argc, char** argv) {
  // A peer or a log reader that goes away is an error on that descriptor, not the end of the process.
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return estafet::dispatch(std::vector<std::string>(argv + std::min(argc, 1), argv + argc));
  } catch (const std::bad_alloc&) {
    estafet::log_error("out of memory");
  } catch (const std::exception& error) {
    estafet::log_error("{}", error.what());
  }
  return EXIT_FAILURE;
}
