#include "model/pooling/pooled_decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace estafet {
namespace {

// A recurrent state is as large as thousands of tokens' keys.
constexpr int kMostInputsWithState = 16;

// Where one input's cache is. It has the same pages in every pool.
struct InputPages {
  PageTables tables;
  StateSave state;
};

class PooledDecoder final : public PoolingModel {
 public:
  PooledDecoder(std::unique_ptr<Model> decoder, int hidden_size, int block_size, PoolingType type, PoolingHead head,
                Backend& backend)
      : decoder_(std::move(decoder)),
        hidden_size_(hidden_size),
        shape_(make_layout(decoder_->cache_parts(), {.block_size = block_size})),
        type_(type),
        head_(std::move(head)),
        backend_(backend),
        slots_(backend) {}

  int output_size() const override { return head_.output_size(); }
  int64_t cache_bytes(const PoolingLimits& limits) const override { return shape_.bytes_of(pages_for(limits)); }

  PoolingLimits prepare(const PoolingLimits& limits) override {
    step_tokens_ = limits.step_tokens;
    decoder_->allocate_cache(
        {.block_size = shape_.block_size, .pages = std::ranges::max(pages_for(limits)), .budget = cache_bytes(limits)});
    return {limits.step_tokens, most_inputs(limits), limits.input_tokens};
  }

  std::optional<std::vector<float>> run(PoolingInputs inputs, const std::function<bool()>& is_wanted) override {
    std::vector<InputPages> pages = deal_pages(inputs);
    std::vector<float> pooled(inputs.size() * hidden_size_);
    // Only a lone input can be longer than a step.
    for (int done = 0; done < count_of(inputs.front()->tokens); done += step_tokens_) {
      if (!run_chunks(inputs, pages, done, is_wanted, pooled)) return std::nullopt;
    }
    for (size_t index = 0; index < pooled.size() && type_ == PoolingType::kMean; ++index) {
      pooled[index] /= static_cast<float>(inputs[index / hidden_size_]->tokens.size());
    }
    const Batch empty;
    backend_.plan(empty);
    slots_.release_all();
    const Tensor vectors = slots_.take(count_of(inputs), hidden_size_);
    backend_.upload(pooled.data(), vectors);
    std::vector<float> results = head_.run(backend_, slots_, vectors);
    backend_.finish_step()->wait();
    return results;
  }

 private:
  int most_inputs(const PoolingLimits& limits) const {
    const int most = std::min(limits.step_inputs, ceil_div(limits.step_tokens, shape_.block_size));
    return shape_.pool_of(Retention::kState) ? std::min(most, kMostInputsWithState) : most;
  }

  // Each input may leave most of a page empty.
  PageCounts pages_for(const PoolingLimits& limits) const {
    const int inputs = most_inputs(limits);
    const int of_rows =
        std::max(ceil_div(limits.input_tokens, shape_.block_size), limits.step_tokens / shape_.block_size + inputs);
    PageCounts counts;
    for (const PoolLayout& pool : shape_.pools) {
      counts.push_back(pool.retention == Retention::kState ? inputs : of_rows);
    }
    return counts;
  }

  std::vector<InputPages> deal_pages(PoolingInputs inputs) const {
    std::vector<InputPages> dealt;
    dealt.reserve(inputs.size());
    for (PageId next = 0; const PoolingInput* input : inputs) {
      PageTable table(ceil_div(count_of(input->tokens), shape_.block_size));
      std::iota(table.begin(), table.end(), next);
      next += count_of(table);
      dealt.push_back({PageTables(shape_.pools.size(), table), {.page = count_of(dealt)}});
    }
    return dealt;
  }

  bool is_pooled(int position, int length) const {
    return type_ == PoolingType::kMean || position == (type_ == PoolingType::kFirst ? 0 : length - 1);
  }

  // Runs a step of each input's tokens from `first` on, and adds their pooled rows to `pooled`, in order.
  bool run_chunks(PoolingInputs inputs, std::span<InputPages> pages, int first, const std::function<bool()>& is_wanted,
                  std::span<float> pooled) {
    const bool has_state = shape_.pool_of(Retention::kState).has_value();
    Batch batch;
    std::vector<size_t> owners;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const std::vector<TokenId>& tokens = inputs[index]->tokens;
      const int end = std::min(first + step_tokens_, count_of(tokens));
      StateSave& state = pages[index].state;
      state.tokens = end;
      batch.entries.push_back({.position = first,
                               .count = end - first,
                               .tables = pages[index].tables,
                               .state = has_state && first > 0 ? state.page : kNoPage,
                               .saves = std::span<const StateSave>(&state, has_state ? 1 : 0)});
      for (int position = first; position < end; ++position) {
        if (is_pooled(position, count_of(tokens))) {
          batch.output_rows.push_back(count_of(batch.tokens));
          owners.push_back(index);
        }
        batch.tokens.push_back(tokens[position]);
      }
    }
    const bool finished = decoder_->forward(batch, [&](int /*layer*/) { return is_wanted(); });
    const std::vector<float> states = finished && !owners.empty() ? decoder_->hidden_states() : std::vector<float>();
    decoder_->queue().finish_step()->wait();
    for (size_t at = 0; at < states.size(); ++at) {
      pooled[owners[at / hidden_size_] * hidden_size_ + at % hidden_size_] += states[at];
    }
    return finished;
  }

  std::unique_ptr<Model> decoder_;
  int hidden_size_;
  CacheLayout shape_;
  PoolingType type_;
  PoolingHead head_;
  Backend& backend_;
  BufferSlots slots_;  // the decoder's own, between its steps
  int step_tokens_ = 0;
};

}  // namespace

std::unique_ptr<PoolingModel> make_pooled_decoder(std::unique_ptr<Model> decoder, int hidden_size, int block_size,
                                                  PoolingType type, PoolingHead head, Backend& backend) {
  return std::make_unique<PooledDecoder>(std::move(decoder), hidden_size, block_size, type, std::move(head), backend);
}

}  // namespace estafet
