#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/observer.h"
#include "engine/options.h"
#include "engine/request.h"
#include "engine/steps/step.h"
#include "scheduler/scheduler.h"

namespace estafet {

// One request in the engine: when each choice ends, and what its caller and the observer are told.
// Choice i is the sequence id() + i. One choice, the lead, runs the prompt first, and the others find it cached.
class Job {
 public:
  Job(RequestId id, Request request, const EngineOptions& options, OutputSink sink, EngineObserver& observer, Time now);

  RequestId id() const { return id_; }
  const Request& request() const { return request_; }
  const TokenChain& prompt() const { return prompt_; }
  SequenceId sequence_of(int choice) const { return id_ + choice; }
  int choice_of(SequenceId sequence) const { return static_cast<int>(sequence - id_); }
  // Empty if no choice has anything to run.
  std::optional<SequenceId> lead() const { return lead_; }
  bool offers(Handover handover) const { return request_.offer && request_.offer->handover == handover; }
  bool prompt_done() const { return prompt_done_; }
  bool has_run(SequenceId sequence) const { return choices_[choice_of(sequence)].first_step.has_value(); }
  bool finished(int choice) const { return choices_[choice].finished; }
  int tokens_left(int choice) const { return request_.max_tokens - choices_[choice].generated; }
  int unfinished() const { return unfinished_; }

  // For a choice that has not run yet.
  SequenceSpec spec(int choice) const;
  MaskSource first_mask_source(int choice) const;
  const std::shared_ptr<MaskPace>& mask_pace() const { return mask_pace_; }
  // Fills in what the entry's chunk samples and scores, and the longest draft that could follow it.
  void describe(StepEntry& entry, Time now);
  // Why the choice goes no further than the tokens that it has, if so.
  FinishReason reason_to_finish(int choice) const;
  // The part of a draft that would not end the choice, so only a step's last token ever does.
  std::span<const TokenId> usable_part(int choice, std::span<const TokenId> draft) const;

  void enter(RequestProgress::Stage stage) const {
    if (request_.progress) request_.progress->enter(stage);
  }
  void on_admitted(const Admission& admission);
  void on_scored(Range positions, std::vector<TokenScore> scores);
  void on_prompt_done();
  void on_draft_verified(int drafted, int accepted);
  void on_token(int choice, TokenId token, Time now);

  // Adds what every output carries, and sends it.
  void report(Output output, Time now);
  // Ends every choice. The caller hears of an error, but not of its own abort.
  void end(std::optional<Error> error, Time now);

 private:
  struct Choice {
    int generated = 0;
    TokenId last_token = 0;
    bool finished = false;
    std::optional<Time> first_step;
    std::optional<Time> first_token;
    Time last_token_time;
  };

  bool scores_prompt(SequenceId sequence) const {
    return request_.prompt_logprobs && sequence == lead_ && !prompt_done_;
  }
  uint64_t scope() const { return prefix_caching_ ? 0 : id_; }
  void finish(Choice& choice, FinishReason reason, Time now);

  RequestId id_;
  Request request_;
  std::shared_ptr<const SamplingParams> sampling_;
  std::shared_ptr<MaskPace> mask_pace_ = std::make_shared<MaskPace>();
  TokenChain prompt_;
  bool prefix_caching_;
  bool has_tiers_;
  OutputSink sink_;
  EngineObserver& observer_;
  Time arrival_;
  std::vector<Choice> choices_;
  std::optional<SequenceId> lead_;
  int unfinished_;
  bool prompt_done_ = false;
  int cached_ = 0;
  int transferred_ = 0;
  std::vector<TokenScore> prompt_scores_;
};

// The requests that have not ended.
class Jobs {
 public:
  Job& add(Request request, const EngineOptions& options, OutputSink sink, EngineObserver& observer, Time now);
  void forget_if_finished(const Job& job);

  // These give null for one that has ended.
  Job* find(RequestId id);
  Job* of_sequence(SequenceId sequence);
  Job* oldest() { return jobs_.empty() ? nullptr : &jobs_.begin()->second; }
  bool empty() const { return jobs_.empty(); }
  const std::map<RequestId, Job>& all() const { return jobs_; }

 private:
  std::map<RequestId, Job> jobs_;
  RequestId next_id_ = 1;
};

}  // namespace estafet
