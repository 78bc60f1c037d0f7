#include "cuda/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "backend/batch.h"
#include "base/error.h"

namespace estafet::cuda {
namespace {

constexpr auto kVarying = CommandQueue::Upload::kVarying;

int length_of(const SampleRow& row) { return count_of(row.settled) + count_of(row.pending); }

TokenId token_at(const SampleRow& row, int index) {
  return index < count_of(row.settled) ? row.settled[index] : row.pending[index - row.settled.size()];
}

// The host compares all of a banned sequence's lead but a placeholder, which it leaves to the device.
std::vector<TokenBan> bans_of(const SampleRow& row, int vocabulary) {
  const int length = length_of(row);
  const int output = length - row.prompt_length;
  std::vector<TokenBan> bans;
  for (const std::vector<TokenId>& sequence : row.params->banned_sequences) {
    const int lead = count_of(sequence) - 1;
    if (lead < 0 || lead > output) continue;
    TokenBan ban{sequence.back()};
    bool matches = true;
    for (int back = 1; back <= lead && matches; ++back) {
      const TokenId token = token_at(row, length - back);
      ESTAFET_CHECK(back == 1 || !is_placeholder(token));
      if (is_placeholder(token)) ban.after = sequence[lead - back];
      matches = is_placeholder(token) || token == sequence[lead - back];
    }
    ESTAFET_CHECK(ban.token >= 0 && ban.token < vocabulary);
    if (matches) bans.push_back(ban);
  }
  if (output >= row.params->min_tokens) return bans;
  for (const TokenId token : row.params->end_tokens) {
    if (token >= 0 && token < vocabulary) bans.push_back({token});
  }
  return bans;
}

std::vector<TokenValue> biases_of(const SamplingParams& params, int vocabulary) {
  std::vector<TokenValue> biases;
  biases.reserve(params.logit_bias.size());
  for (const auto& [token, bias] : params.logit_bias) {
    ESTAFET_CHECK(token >= 0 && token < vocabulary);
    biases.push_back({token, bias});
  }
  std::ranges::stable_sort(biases, {}, &TokenValue::token);
  return biases;
}

TokenMask allowed_by_both(const SampleRow& row, int vocabulary) {
  TokenMask mask(ceil_div<size_t>(vocabulary, kMaskWordBits));
  for (const TokenId token : row.params->allowed_tokens) {
    ESTAFET_CHECK(token >= 0 && token < vocabulary);
    const size_t word = token / kMaskWordBits;
    mask[word] |= 1U << (token % kMaskWordBits) & (row.mask.empty() ? ~0U : row.mask[word]);
  }
  return mask;
}

}  // namespace

void SampleLot::append_to(std::vector<Sample>& samples) const {
  auto next_top = top.begin();
  for (size_t row = 0; row < tokens.size(); ++row) {
    Sample& sample = samples.emplace_back(Sample{.token = tokens[row]});
    if (top_counts[row] < 0) continue;
    const SampleScore& score = scores[row];
    const auto log_total =
        static_cast<float>(std::log(std::ldexp(static_cast<double>(score.total_weight), -kWeightBits)));
    const auto ranked = [&](TokenValue logit, int64_t ahead) {
      const float logprob = std::isinf(logit.value) ? logit.value : (logit.value - score.peak) - log_total;
      return RankedToken{logit.token, logprob, static_cast<int>(ahead) + 1};
    };
    std::vector<TokenValue> likeliest(next_top, next_top + top_counts[row]);
    next_top += top_counts[row];
    std::ranges::sort(likeliest, {}, [](TokenValue logit) { return std::pair(-logit.value, logit.token); });
    sample.score = TokenScore{.chosen = ranked({sample.token, score.logit}, score.ahead)};
    for (const TokenValue logit : likeliest) sample.score->top.push_back(ranked(logit, count_of(sample.score->top)));
  }
}

void Sampler::sample(Tensor logits, std::span<const SampleRow> rows) {
  ESTAFET_CHECK(logits.dtype == DType::kFloat32 && logits.rows == count_of(rows));
  if (rows.empty()) return;
  queue_.flush();
  const int vocabulary = logits.columns;
  std::vector<DeviceRun> patches;
  std::vector<SampleTask> tasks;
  SampleLot lot;
  size_t top_count = 0;
  for (const SampleRow& row : rows) {
    lot.top_counts.push_back(tasks.emplace_back(make_task(row, vocabulary, patches)).top_count);
    top_count += std::max(tasks.back().top_count, 0);
  }
  const Global<TokenValue> top = queue_.scratch<TokenValue>(top_count);
  for (int64_t used = 0; SampleTask& task : tasks) {
    task.top = top + std::exchange(used, used + std::max(task.top_count, 0));
  }

  const int blocks = std::min(count_of(rows), queue_.multiprocessors());
  const size_t scratch_bytes = sizeof(float) * blocks * vocabulary;
  if (std::ranges::any_of(tasks, &SampleTask::adjusts)) queue_.reserve(adjusted_, scratch_bytes);
  if (std::ranges::any_of(tasks, &SampleTask::penalized) && queue_.reserve(counts_, scratch_bytes)) {
    const DeviceRun zeros{.destination = counts_.as<std::byte>(), .bytes = static_cast<int64_t>(counts_.size())};
    queue_.copy({&zeros, 1});
  }
  queue_.copy(patches);
  const SampleArguments arguments{.logits = matrix_of(logits),
                                  .tasks = queue_.upload<SampleTask>(tasks, kVarying),
                                  .last_samples = last_samples(),
                                  .samples = queue_.scratch<int32_t>(rows.size()),
                                  .scores = queue_.scratch<SampleScore>(rows.size()),
                                  .adjusted = adjusted_.as<float>(),
                                  .counts = counts_.as<uint32_t>(),
                                  .rows = count_of(rows),
                                  .vocabulary = vocabulary};
  queue_.launch(KernelId::kSample, blocks, kSampleSharedBytes, arguments);
  lot.tokens = queue_.download(arguments.samples, rows.size());
  if (std::ranges::max(lot.top_counts) >= 0) lot.scores = queue_.download(arguments.scores, rows.size());
  lot.top = queue_.download(top, top_count);
  lots_.push_back(std::move(lot));
  lot_tokens_.push_back(arguments.samples);
}

SampleTask Sampler::make_task(const SampleRow& row, int vocabulary, std::vector<DeviceRun>& patches) {
  if (row.params == nullptr) {
    ESTAFET_CHECK(row.scored >= 0 && row.scored < vocabulary);
    return {.given_token = row.scored, .top_count = std::clamp(row.top_scores, 0, vocabulary)};
  }
  const SamplingParams& params = *row.params;
  ESTAFET_CHECK(row.mask.empty() || row.mask.size() * kMaskWordBits >= static_cast<size_t>(vocabulary));
  check_tokens(row.pending);
  const std::vector<TokenBan> bans = bans_of(row, vocabulary);
  const std::vector<TokenValue> biases = biases_of(params, vocabulary);
  SampleTask task{
      .mask = params.allowed_tokens.empty() ? queue_.upload(row.mask, kVarying)
                                            : queue_.upload<uint32_t>(allowed_by_both(row, vocabulary), kVarying),
      .bans = queue_.upload<TokenBan>(bans, kVarying),
      .biases = queue_.upload<TokenValue>(biases, kVarying),
      .key = draw_key(params, row.choice, length_of(row)),
      .ban_count = count_of(bans),
      .bias_count = count_of(biases),
      .settled_count = count_of(row.settled),
      .pending_count = count_of(row.pending),
      .prompt_length = row.prompt_length,
      .penalized = params.repetition_penalty != 1 || params.presence_penalty != 0 || params.frequency_penalty != 0,
      .repetition_penalty = params.repetition_penalty,
      .presence_penalty = params.presence_penalty,
      .frequency_penalty = params.frequency_penalty,
      .inverse_temperature = params.temperature < kGreedyBelowTemperature ? 0 : 1 / params.temperature,
      .top_p = params.top_p,
      .min_p = params.min_p,
      .top_k = params.top_k,
      .last_resort = last_resort(params, row.mask),
      .top_count = params.logprobs ? std::clamp(*params.logprobs, 0, vocabulary) : -1};
  if (task.adjusts()) task.pending = queue_.upload(row.pending, kVarying);
  if (task.penalized) task.settled = histories_.update(row.sequence, row.settled, task.settled_count, queue_, patches);
  return task;
}

std::vector<SampleLot> Sampler::end_step() {
  // Room to spare, since the graphs hold this address.
  constexpr size_t kLeastSamples = 4096;
  std::vector<DeviceRun> runs;
  size_t count = 0;
  for (const SampleLot& lot : lots_) count += lot.tokens.size();
  queue_.reserve(last_samples_, sizeof(int32_t) * std::max(count, kLeastSamples));
  last_count_ = 0;
  for (size_t index = 0; index < lots_.size(); ++index) {
    runs.push_back({lot_tokens_[index].as<const std::byte>(),
                    (last_samples_.as<int32_t>() + last_count_).as<std::byte>(),
                    static_cast<int64_t>(lots_[index].tokens.size_bytes())});
    last_count_ += count_of(lots_[index].tokens);
  }
  queue_.copy(runs);
  histories_.start_step();
  lot_tokens_.clear();
  return std::exchange(lots_, {});
}

void Sampler::check_tokens(std::span<const TokenId> tokens) const {
  for (const TokenId token : tokens) ESTAFET_CHECK(!is_placeholder(token) || sample_of(token) < last_count_);
}

}  // namespace estafet::cuda
