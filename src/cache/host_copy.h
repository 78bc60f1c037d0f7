#pragma once

#include <cstddef>
#include <span>

#include "cache/copy_run.h"

namespace estafet {

// Carries out planned runs in host memory. No piece may overlap the one that it is copied to.
void copy_runs(std::span<const CopyRun> runs, const std::byte* source, std::byte* destination);
void zero_runs(std::span<const ZeroRun> runs, std::byte* memory);

}  // namespace estafet
