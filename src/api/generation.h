#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "api/background.h"
#include "api/dialect.h"
#include "api/intake.h"
#include "api/metrics.h"
#include "api/reply/choice.h"
#include "api/reply/format.h"
#include "engine/engine.h"
#include "http/event_loop.h"
#include "http/request_record.h"
#include "http/server.h"

namespace estafet::api {

class Generation;

// What the generations of one instance share.
struct GenerationContext {
  http::EventLoop& loop;
  Engine& engine;
  Metrics& metrics;
  Background background{loop};
  uint64_t seed_counter = 0;
  int64_t held_entries = 0;  // of all replies, as reply/format.h counts them
  // Owns each generation from its start to its end.
  std::unordered_set<std::shared_ptr<Generation>> running;
};

// One request from its submission to the end of its reply. It lives on the loop's thread.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(GenerationContext& context, Intake&& intake, http::ReplyPtr reply);

  void start();
  // Frees everything that the engine and its peers hold for the request, and sends nothing more.
  void cancel();

 private:
  struct PromptRun {
    RequestId id = 0;
    int open_choices = 0;
    int cached_tokens = 0;
    std::shared_ptr<const std::vector<TokenScore>> scores;
    std::shared_ptr<const RequestProgress> progress;
  };

  // The only state that the engine's threads touch.
  struct Inbox {
    std::mutex mutex;
    std::vector<std::pair<int, Output>> outputs;  // with the index of the prompt
  };

  void submit_more();
  void submit(int prompt);
  OutputSink sink_for(int prompt);
  void read_inbox();
  void apply(int prompt, Output output);
  void end_choice(int prompt, int rank);
  ReplySummary summarize() const;
  void record_work();

  void hold(int64_t entries);
  void flush();
  void send(std::string text, bool last);
  void fail_with(const std::exception& error);
  void retire();

  GenerationContext& context_;
  const Dialect& dialect_;
  std::shared_ptr<const GenerationRequest> request_;
  std::vector<Choice> choices_;
  std::vector<std::shared_ptr<grammar::Matcher>> matchers_;
  http::ReplyPtr reply_;
  http::RecordPtr record_ = reply_->record();
  Time started_ = Clock::now();
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();

  std::vector<PromptRun> runs_;  // of the prompts that have been submitted
  int open_prompts_;
  std::optional<Ticket> ticket_;
  std::vector<ChoiceDelta> unsent_;
  int64_t held_entries_ = 0;
  bool formatting_ = false;
  bool retired_ = false;
};

}  // namespace estafet::api
