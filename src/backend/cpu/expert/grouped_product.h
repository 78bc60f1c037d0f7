#pragma once

#include "backend/cpu/expert/grouping.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

// `input_rows` has the input's row for each grouped row, or is null if the input is grouped.
void run_grouped_product(Machine& machine, Scratch& scratch, const HostGrouping& grouping, ExpertBank bank,
                         Tensor input, const int* input_rows, Tensor output);

}  // namespace estafet::cpu
