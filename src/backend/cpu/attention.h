#pragma once

#include <span>

#include "backend/backend.h"
#include "backend/cpu/kv_cache.h"
#include "backend/cpu/step.h"
#include "backend/cpu/workspace.h"

namespace estafet::cpu {

// One algorithm for prefill and decode. Its use of `scratch` depends on the head size and the threads alone.
void run_attention(Machine& machine, Scratch& scratch, const Attention& attention, LayerCells cells,
                   std::span<const TokenRun> runs, Tensor queries, Tensor output);

}  // namespace estafet::cpu
