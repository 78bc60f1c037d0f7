#pragma once

#include <vector>

#include "backend/linear.h"
#include "base/thread_pool.h"

namespace estafet::cpu {

// A guess at each input's mean square, from weights alone: 1 for an ordinary input, and at most 1,000. It is the same
// on every machine and for any number of threads.
std::vector<double> guess_input_energies(const InputClues& clues, int inputs, ThreadPool& pool);

}  // namespace estafet::cpu
