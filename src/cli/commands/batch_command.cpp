#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands/batch_file.h"
#include "cli/commands/commands.h"
#include "cli/front/front_flags.h"
#include "cli/settings/serve_flags.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/serving_stack.h"
#include "http/handler.h"

namespace estafet {
namespace {

Command batch_command() {
  const FlagTable files = {
      {.name = "input-file",
       .help = "An OpenAI batch file: one JSON request a line, or a JSON array",
       .short_name = "i"},
      {.name = "output-file", .help = "Gets one JSON result a line, in the same order", .short_name = "o"},
      {"max-inflight", FlagKind::kInteger, "", "The most requests that are sent at once (default: --max-num-seqs)", 1},
      {.name = "output-tmp-dir", .help = "results go straight to --output-file", .support = FlagSupport::kIgnored},
      {.name = "enable-metrics",
       .kind = FlagKind::kSwitch,
       .help = "this command takes no clients",
       .support = FlagSupport::kIgnored}};
  return {.usage = "estafet run-batch MODEL -i INPUT -o OUTPUT [FLAGS]",
          .summary = "Answers a file of requests, with the flags of `estafet serve` and without listening.",
          .flags = combine(files, without_front_door(serve_flags())),
          .positional = "model"};
}

void check_batch_files(const Flags& flags) {
  for (const char* name : {"input-file", "output-file"}) {
    if (!flags.given(name)) fail(ErrorKind::kInvalid, "--{} is needed", name);
    if (flags.text(name).find("://") != std::string::npos) {
      fail(ErrorKind::kUnsupported, "--{} takes a local file, not a URL", name);
    }
  }
  std::error_code missing;
  if (std::filesystem::equivalent(flags.text("input-file"), flags.text("output-file"), missing)) {
    fail(ErrorKind::kInvalid, "--output-file would overwrite --input-file");
  }
}

// Keeps the engine supplied, and writes each result once all earlier ones are written.
class BatchRun {
 public:
  // The output is only emptied by run(), so a model that fails to load costs no earlier results.
  BatchRun(http::EventLoop& loop, const Flags& flags)
      : loop_(loop),
        input_(flags.text("input-file")),
        output_path_(flags.text("output-file")),
        output_(output_path_, std::ios::app),
        max_in_flight_(flags.integer(flags.given("max-inflight") ? "max-inflight" : "max-num-seqs")),
        progress_(loop) {
    check_output();
    input_.check_form();
  }

  void run(http::Handler routes) {
    routes_ = std::move(routes);
    std::error_code not_a_file;
    std::filesystem::resize_file(output_path_, 0, not_a_file);
    start_ = Clock::now();
    loop_.post([this] { advance(); });
    report_later();
    loop_.run();
    report();
  }

 private:
  // Results that wait behind a slow request take memory.
  static constexpr int kWindowPerRequest = 16;
  static constexpr Duration kProgressInterval = std::chrono::seconds(2);

  struct Entry {
    BatchLine line;
    std::optional<http::Response> response;
    bool ran_alone = false;
  };

  void advance() {
    do {
      write_finished();
    } while (in_flight_ < max_in_flight_ && send_next());
    if (window_.empty()) loop_.stop();
  }

  bool send_next() {
    if (!retries_.empty()) {
      send(*retries_.front());
      retries_.pop_front();
      return true;
    }
    if (count_of(window_) / kWindowPerRequest >= max_in_flight_) return false;
    std::optional<BatchLine> line = input_.next();
    if (!line) return false;
    Entry& entry = window_.emplace_back(std::move(*line));
    entry.response = entry.line.refusal;
    if (!entry.response) send(entry);
    return true;
  }

  void send(Entry& entry) {
    entry.ran_alone = max_in_flight_ == 1 && in_flight_ == 0;
    ++in_flight_;
    http::call_handler(routes_, entry.line.request, [this, &entry](http::Response response) {
      loop_.post([this, &entry, response = std::move(response)]() mutable { finish(entry, std::move(response)); });
    });
  }

  // A full queue is no fault of the line's, unless nothing else was in it.
  void finish(Entry& entry, http::Response response) {
    --in_flight_;
    if (response.status == 429 && !entry.ran_alone) {
      max_in_flight_ = std::max(in_flight_, 1);
      retries_.push_back(&entry);
    } else {
      entry.response = std::move(response);
    }
    advance();
  }

  void write_finished() {
    for (; !window_.empty() && window_.front().response; window_.pop_front()) {
      const Entry& entry = window_.front();
      output_ << format_batch_result(entry.line, *entry.response) << '\n' << std::flush;
      check_output();
      ++written_;
      if (entry.response->status == 200) continue;
      ++failed_;
      log_warning("Failed: {}", describe_batch_failure(entry.line, *entry.response));
    }
  }

  void check_output() const {
    if (output_) return;
    fail(ErrorKind::kUnavailable, "--output-file: cannot write {}: {}", output_path_, system_error_text());
  }

  void report() const {
    log_info("{}{} requests done, {} failed, in {:.1f} s", written_,
             input_.total() ? fmt::format(" of {}", *input_.total()) : "", failed_, to_seconds(Clock::now() - start_));
  }

  void report_later() {
    progress_.start(kProgressInterval, [this] {
      report();
      report_later();
    });
  }

  http::EventLoop& loop_;
  http::Handler routes_;
  BatchReader input_;
  std::string output_path_;
  std::ofstream output_;
  std::deque<Entry> window_;
  std::deque<Entry*> retries_;
  int max_in_flight_;
  int in_flight_ = 0;
  int64_t written_ = 0;
  int64_t failed_ = 0;
  Time start_;
  http::Timer progress_;
};

}  // namespace

int run_batch(std::span<const std::string> args) {
  auto flags = parse_flags(batch_command(), args);
  if (!flags) return EXIT_SUCCESS;
  check_batch_files(*flags);
  follow_speculator(*flags);
  ServeSettings settings = read_serve_settings(*flags);
  require_head(settings.parallel, "run-batch");
  log_notices(settings.notices);

  http::EventLoop loop(Api::kBackgroundThreads);
  BatchRun batch(loop, *flags);
  const ServingStack stack = start_serving_stack(*flags, std::move(settings), loop);
  batch.run([&](http::Request request, const http::ReplyPtr& reply) { stack.api->handle(std::move(request), reply); });
  const std::string failure = stack.engine->status().failure;
  if (!failure.empty()) fail(ErrorKind::kUnavailable, "the engine failed: {}", failure);
  return EXIT_SUCCESS;
}

}  // namespace estafet
