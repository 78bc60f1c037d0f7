#pragma once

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

}  // namespace estafet::cpu
