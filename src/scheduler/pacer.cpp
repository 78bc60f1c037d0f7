#include "scheduler/pacer.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

// Every step reads all the weights once. Prompts may take this many times as long, so that shorter chunks cost
// little throughput.
constexpr double kPromptTimeInStreamSteps = 8;
// No reader notices a shorter pause.
constexpr double kMinPromptSeconds = 0.1;
// However slow the machine, prompts advance.
constexpr int kMinChunkTokens = 16;
// Roughly where its context doubles a token's cost. Measurement corrects the error, as chunks follow one another.
constexpr double kDoublingPosition = 4096;

double work_per_token(int position) { return 1 + position / kDoublingPosition; }

}  // namespace

int Pacer::Allowance::take(Range tokens) {
  if (!work_ || tokens.size() <= 1) return tokens.size();
  if (*work_ <= 0) return 0;
  const double each = work_per_token(tokens.begin);
  const double least = std::exchange(spent_any_, true) ? 0 : kMinChunkTokens;
  const auto count = static_cast<int>(std::min<double>(tokens.size(), std::max(least, *work_ / each)));
  *work_ -= count * each;
  return count;
}

void Pacer::observe(std::span<const Range> chunks, double seconds) {
  int prompt_tokens = 0;
  double work = 0;
  for (const Range chunk : chunks) {
    if (chunk.size() > 1) prompt_tokens += chunk.size();
    work += chunk.size() * work_per_token(chunk.begin);
  }
  if (prompt_tokens == 0) {
    fastest_stream_step_ = std::min(fastest_stream_step_.value_or(seconds), seconds);
  } else if (prompt_tokens >= kMinChunkTokens) {
    seconds_per_work_ = seconds_per_work_ > 0 ? (seconds_per_work_ + seconds / work) / 2 : seconds / work;
  }
}

Pacer::Allowance Pacer::allowance_beside_streams() const {
  if (seconds_per_work_ <= 0) return Allowance();
  // The streams run alone once, to be measured.
  if (!fastest_stream_step_) return Allowance(0);
  return Allowance(std::max(kMinPromptSeconds, kPromptTimeInStreamSteps * *fastest_stream_step_) / seconds_per_work_);
}

}  // namespace estafet
