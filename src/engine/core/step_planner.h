#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "engine/core/connectors.h"
#include "engine/core/job.h"
#include "engine/drafting/speculator.h"
#include "engine/masks/mask_table.h"

namespace estafet {

// Makes steps of what the scheduler picks, with their drafts, placeholders and masks, and keeps track of those in
// flight.
class StepPlanner {
 public:
  StepPlanner(const EngineOptions& options, Scheduler& scheduler, Jobs& jobs, PeerConnector& peers, MaskMaker& masks);

  // The caller acts on the admissions and preemptions, and then makes a step of any chunks.
  Schedule schedule();
  Step make_step(std::vector<Chunk> chunks, Time now);
  // For the latest step.
  StepMasks take_masks(const Step& step);
  // For the oldest step. Its sequences are then computed as far as it has really taken them.
  void retire(const Step& step, std::span<const EntryResult> results, Duration duration);

  // A sequence goes on with this token, and perhaps a draft of what follows it.
  void go_on(SequenceId sequence, TokenId token, std::span<const TokenId> draft);
  void on_admitted(const Job& job, SequenceId sequence);
  void on_masks(SequenceId sequence, MadeMasks made);
  void forget(const Job& job, SequenceId sequence);

  // How long the next step should wait for masks: a state cannot be taken back, and a draft comes with its masks. The
  // thread that retires steps may call it without the lock.
  Duration time_for_masks() const { return time_for_masks_; }

 private:
  struct StepInFlight {
    std::vector<std::pair<SequenceId, int>> samples;  // with overlap: which row gives each sequence's next token
    std::vector<SequenceId> late;                     // whose masks came too late for it
    bool has_drafts = false;                          // to verify or to make
    std::vector<SharedPages> staging_pins;
  };

  void expect_tokens(const StepInFlight& step);
  bool may_sample(SequenceId sequence) const;

  const EngineOptions& options_;
  Scheduler& scheduler_;
  Jobs& jobs_;
  PeerConnector& peers_;
  Speculator speculator_;
  MaskTable masks_;
  bool has_state_;
  Duration time_for_masks_;
  std::deque<StepInFlight> in_flight_;
  std::vector<SequenceId> ended_;
};

}  // namespace estafet
