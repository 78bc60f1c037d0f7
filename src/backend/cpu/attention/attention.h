#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/attention/kv_cache.h"
#include "backend/cpu/machine/machine.h"
#include "backend/cpu/step.h"

namespace estafet::cpu {

// The blocks of tokens that each row's queries see, for each KV head.
struct BlockSelection {
  int block_tokens = 0;
  std::vector<std::vector<int>> blocks;  // [row][KV head], each in order and not empty
};

// One algorithm for prefill and decode. Without a selection, a query sees all that its window allows.
void run_attention(Machine& machine, Scratch& scratch, const Attention& attention, LayerCells cells,
                   std::span<const TokenRun> runs, Tensor queries, Tensor output,
                   const BlockSelection* selection = nullptr);

class AttentionSchedule;

// Runs attention without a selection, and keeps a step's division into tasks from one layer to the next.
class Attender {
 public:
  Attender();
  ~Attender();

  void start_step();
  // `runs` are the step's own.
  void attend(Machine& machine, Scratch& scratch, const Attention& attention, LayerCells cells,
              std::span<const TokenRun> runs, Tensor queries, Tensor output);

 private:
  std::vector<std::unique_ptr<AttentionSchedule>> schedules_;
};

}  // namespace estafet::cpu
