#pragma once

#include <span>

#include "backend/cpu/attention/attention.h"

namespace estafet::cpu {

// What each row's index queries pick, as BlockIndex describes it.
BlockSelection select_blocks(Machine& machine, Scratch& scratch, const Attention& attention, PartCells index_keys,
                             std::span<const TokenRun> runs, Tensor index_queries);

}  // namespace estafet::cpu
