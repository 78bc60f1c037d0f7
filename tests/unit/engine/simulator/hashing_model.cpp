#include "engine/simulator/hashing_model.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "cache/copy_run.h"
#include "cache/paged_memory.h"
#include "engine/simulator/hashing_head.h"

namespace estafet {
namespace {

using Kind = HashingLayer::Kind;

constexpr int kTile = 16;
constexpr int kCellsPerToken = 3;  // two heads of a layer's first part, and one of its second
constexpr int kRatio = 4;

uint32_t value_of(uint64_t input, int cell) { return static_cast<uint32_t>(mix64(input + cell)); }
uint64_t absorb(uint64_t context, uint32_t value) { return (context + value) * 0x9e3779b97f4a7c15U + 1; }

uint64_t absorb_token(uint64_t context, uint64_t input) {
  for (int cell = 0; cell < kCellsPerToken; ++cell) context = absorb(context, value_of(input, cell));
  return context;
}

uint32_t load_word(const std::byte* at) {
  uint32_t value = 0;
  std::memcpy(&value, at, sizeof value);
  return value;
}

void store_word(std::byte* at, uint32_t value) { std::memcpy(at, &value, sizeof value); }

void write_logits(uint64_t value, float* logits) {
  for (int token = 0; token < HashingModel::kVocabulary; ++token) {
    logits[token] = static_cast<float>(mix64(value + token) % 4096) / 512;
  }
}

struct HashingTower final : ImageEncoder {
  std::optional<std::array<int, 2>> rope_sections() const override { return std::nullopt; }

  EncodedImage encode(const Picture& picture) override {
    EncodedImage encoded(1);
    for (int token = 0; token < picture.size.width; ++token) {
      encoded.front().push_back(static_cast<float>(HashingModel::embedding_of(picture, token)));
    }
    return encoded;
  }
};

}  // namespace

std::vector<Part> parts_of_layers(const HashingLayers& layers, int head) {
  std::vector<Part> parts;
  for (int layer = 0; layer < count_of(layers); ++layer) {
    Part first{.layer = layer, .name = "a", .heads = 2, .tokens_per_row = kTile, .tiled = true, .cell_bytes = 64};
    Part second{.layer = layer, .name = "b", .cell_bytes = 4};
    if (layers[layer].kind == Kind::kWindow) {
      first.retention = second.retention = Retention::kWindow;
      first.window = second.window = layers[layer].window;
    } else if (layers[layer].kind == Kind::kState) {
      first = {.layer = layer, .name = "a", .heads = 2, .cell_bytes = 200};
      first.retention = second.retention = Retention::kState;
    } else if (layers[layer].kind == Kind::kCompressed) {
      first = {.layer = layer, .name = "a", .tokens_per_row = kRatio, .cell_bytes = 4};
      second.retention = Retention::kWindow;
      second.window = kRatio - 1;
    }
    parts.insert(parts.end(), {first, second});
  }
  if (head != 0) std::ranges::copy(HashingHead::parts(head, count_of(layers)), std::back_inserter(parts));
  return parts;
}

HashingModel::HashingModel(HashingLayers layers, uint64_t weights, std::function<void()> meanwhile)
    : layers_(std::move(layers)), weights_(weights), meanwhile_(std::move(meanwhile)) {
  set_image_encoder(std::make_unique<HashingTower>());
}

std::vector<float> HashingModel::Solo::feed(TokenId token, int embedding) {
  uint64_t value = token + embedding;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    std::vector<uint64_t>& inputs = inputs_[layer];
    uint64_t& context = contexts_[layer];
    inputs.push_back(value);
    const auto latest = [&](int count) { return std::span(inputs).last(std::min(count, count_of(inputs))); };
    if (layers_[layer].kind == Kind::kCompressed) {
      uint32_t row = 0;
      for (const uint64_t input : latest(kRatio)) row = row * 31 + value_of(input, 0);
      if (inputs.size() % kRatio == 0) context = absorb(context, row);
      value = mix64(absorb(context, row));
      continue;
    }
    const bool window = layers_[layer].kind == Kind::kWindow;
    if (window) context = 0;
    for (const uint64_t input : latest(window ? layers_[layer].window + 1 : 1)) context = absorb_token(context, input);
    value = mix64(context);
  }
  state_ = value;
  std::vector<float> logits(kVocabulary);
  write_logits(value, logits.data());
  return logits;
}

CacheMemory& HashingModel::allocate_cache(const PageGeometry& geometry) {
  layout_ = make_layout(cache_parts(), geometry);
  memory_.assign(layout_.bytes, std::byte{0xee});
  return *this;
}

bool HashingModel::forward(const Batch& batch, const LayerObserver& observer) {
  const auto work = latest_ = std::make_shared<Work>(Work{batch});
  for (BatchEntry& entry : work->batch.entries) {
    work->tables.push_back(update_tables(entry));
    entry.tables = work->tables.back();
    entry.saves = work->saves.emplace_back(entry.saves.begin(), entry.saves.end());
    const int end = entry.position + entry.count;
    ESTAFET_CHECK(entry.seen_from(end - 1).end == end);
  }
  work->values.assign(batch.tokens.size(), weights_);
  for (const GivenEmbeddings& given : batch.embeddings) {
    for (int row = given.row; const float value : given.values) work->values.at(row++) += static_cast<int>(value);
    image_rows_ += count_of(given.values);
  }
  placeholders_ += static_cast<int>(std::ranges::count_if(batch.tokens, is_placeholder));
  queue_.enqueue([this, work] {
    meanwhile_();
    work->tokens = without_placeholders(work->batch.tokens, queue_.previous_tokens());
    for (size_t row = 0; row < work->tokens.size(); ++row) work->values[row] += work->tokens[row];
  });
  for (int layer = 0; layer < count_of(layers_); ++layer) {
    queue_.enqueue([this, work, layer] { run_layer(*work, layer); });
    if (observer && !observer(layer)) return false;
    queue_.enqueue(meanwhile_);
  }
  if (head_ != 0) queue_.enqueue([this, work] { write_head_rows(*work); });
  return true;
}

void HashingModel::write_head_rows(const Work& work) {
  size_t row = 0;
  for (const BatchEntry& entry : work.batch.entries) {
    const HashingHead head(head_, layout_, memory_.data(), entry.tables);
    for (int position = entry.position; position < entry.position + entry.count; ++position, ++row) {
      head.write(position, work.tokens[row], HashingHead::state_of(work.values[row]));
    }
  }
}

std::vector<std::vector<TokenId>> HashingModel::guess(std::span<const GuessRequest> requests) {
  std::vector<std::vector<TokenId>> drafts;
  queue_.enqueue([&] {
    meanwhile_();
    for (const GuessRequest& request : requests) drafts.push_back(guess_one(request));
  });
  // As on a device, this step replaces the samples that placeholders stand for.
  queue_.finish_step()->wait();
  return drafts;
}

std::vector<TokenId> HashingModel::guess_one(const GuessRequest& request) {
  const HashingHead head(head_, layout_, memory_.data(), request.pages.tables);
  const SampleRow& history = request.history;
  const int last = count_of(history.settled) - 1;
  Solo solo(layers_);
  uint32_t state = 0;
  for (int position = 0; position < last && weights_ == 0; ++position) {
    const TokenId token = history.settled[position];
    const uint32_t row = head.row(position);
    const bool exact = row == head.row_of(state, token);
    solo.feed(token);
    state = HashingHead::state_of(solo.state());
    ESTAFET_CHECK(exact || row == 0 || row == head.row_of(0, token));
    ESTAFET_CHECK(head.state(position) == state || head.state(position) == 0);
    ++(exact && head.state(position) == state ? head_rows_->exact : head_rows_->blank);
  }
  for (int position = last; position < last + request.pages.rows_ahead; ++position) head.write(position, 0, 2);

  std::vector<TokenId> draft;
  for (TokenId token = history.settled.back(); count_of(draft) < request.guesses; draft.push_back(token)) {
    SampleRow row = history;
    row.pending = draft;
    std::vector<float> logits = solo.feed(token);
    token = sample_on_host(logits, row, {}).token ^ (solo.state() % 4 == 0 ? 1 : 0);
  }
  return draft;
}

const PageTables& HashingModel::update_tables(const BatchEntry& entry) {
  PageTables& tables = tables_[entry.sequence];
  tables.resize(entry.tables.size());
  for (size_t pool = 0; pool < tables.size(); ++pool) {
    const PageTable& given = entry.tables[pool];
    if (layout_.pools[pool].retention == Retention::kState) continue;
    ESTAFET_CHECK(entry.kept_pages <= std::min(count_of(given), count_of(tables[pool])));
    tables[pool].resize(entry.kept_pages);
    tables[pool].insert(tables[pool].end(), given.begin() + entry.kept_pages, given.end());
  }
  return tables;
}

void HashingModel::run_layer(Work& work, int layer) {
  const Placement* parts = &layout_.placements[size_t{2} * layer];
  uint64_t* next = work.values.data();
  for (const BatchEntry& entry : work.batch.entries) {
    if (layers_[layer].kind == Kind::kState) {
      recur(parts, entry, next);
    } else if (layers_[layer].kind == Kind::kCompressed) {
      compress(parts, entry, next);
    } else {
      attend(parts, entry, next);
    }
    next += entry.count;
  }
}

void HashingModel::sample(std::span<const SampleRow> rows) {
  ESTAFET_CHECK(rows.size() == latest_->batch.output_rows.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    SampleRow row = rows[index];
    std::vector<TokenId>& known = settled_[row.sequence];
    ESTAFET_CHECK(known.size() <= row.settled.size());
    known.insert(known.end(), row.settled.begin() + std::ssize(known), row.settled.end());
    queue_.enqueue([this, work = latest_, index, row,
                    params = row.params != nullptr ? std::optional(*row.params) : std::nullopt, settled = known,
                    pending = std::vector(row.pending.begin(), row.pending.end()),
                    mask = TokenMask(row.mask.begin(), row.mask.end())]() mutable {
      row.params = params ? &*params : nullptr;
      row.settled = settled;
      row.pending = pending;
      row.mask = mask;
      std::array<float, kVocabulary> logits{};
      write_logits(work->values[work->batch.output_rows[index]], logits.data());
      queue_.add_sample(sample_on_host(logits, row, queue_.previous_tokens()));
    });
  }
}

std::vector<int> HashingModel::latest_chunks() const {
  std::vector<int> sizes(latest_->batch.entries.size());
  std::ranges::transform(latest_->batch.entries, sizes.begin(), &BatchEntry::count);
  return sizes;
}

void HashingModel::attend(const Placement* parts, const BatchEntry& entry, uint64_t* values) {
  const PageTable& table = entry.tables[parts->pool];
  const PoolLayout& pool = layout_.pools[parts->pool];
  const int first = pool.first_live_token(entry.position);
  std::vector<uint32_t> seen;
  uint64_t context = 0;
  for (int position = first; position < entry.position + entry.count; ++position) {
    const bool fresh = position >= entry.position;
    for (int index = 0; index < kCellsPerToken; ++index) {
      std::byte* at = index < 2 ? cell(parts[0], table, position / kTile, index) + ptrdiff_t{4} * (position % kTile)
                                : cell(parts[1], table, position);
      if (fresh && index < 2 && position % kTile == 0) std::memset(at, 0, parts->part.cell_bytes);
      if (fresh) store_word(at, value_of(values[position - entry.position], index));
      context = absorb(context, seen.emplace_back(load_word(at)));
    }
    if (!fresh) continue;
    if (const ptrdiff_t skipped = pool.first_live_token(position) - first; skipped > 0) {
      context = 0;
      for (const uint32_t word : std::span(seen).subspan(skipped * kCellsPerToken)) context = absorb(context, word);
    }
    values[position - entry.position] = mix64(context);
  }
}

// The context is kept in three words, whose second is the last of a large cell.
void HashingModel::recur(const Placement* parts, const BatchEntry& entry, uint64_t* values) {
  const auto words_of = [&](PageId page) {
    return std::array{cell(parts[0], {&page, 1}, 0), cell(parts[0], {&page, 1}, 0, 1) + parts->part.cell_bytes - 4,
                      cell(parts[1], {&page, 1}, 0)};
  };
  uint64_t context = 0;
  if (entry.position > 0) {
    const auto [high, low, mask] = words_of(entry.state);
    context = uint64_t{load_word(high)} << 32U | (load_word(low) ^ load_word(mask));
  }
  int done = 0;
  for (const StateSave& save : entry.saves) {
    ESTAFET_CHECK(entry.position + done < save.tokens && (save.page != entry.state || &save == &entry.saves.back()));
    for (; entry.position + done < save.tokens; ++done) {
      context = absorb_token(context, values[done]);
      values[done] = mix64(context);
    }
    const auto [high, low, mask] = words_of(save.page);
    store_word(high, context >> 32U);
    store_word(low, context ^ value_of(context, 0));
    store_word(mask, value_of(context, 0));
  }
  ESTAFET_CHECK(done == entry.count);
}

void HashingModel::compress(const Placement* parts, const BatchEntry& entry, uint64_t* values) {
  const auto row_at = [&](int row) { return cell(parts[0], entry.tables[parts[0].pool], row); };
  const auto tail_at = [&](int position) { return cell(parts[1], entry.tables[parts[1].pool], position); };
  uint64_t context = 0;
  for (int row = 0; row < entry.position / kRatio; ++row) context = absorb(context, load_word(row_at(row)));
  for (int position = entry.position; position < entry.position + entry.count; ++position) {
    uint64_t& value = values[position - entry.position];
    store_word(tail_at(position), value_of(value, 0));
    uint32_t row = 0;
    for (int at = std::max(position + 1 - kRatio, 0); at <= position; ++at) row = row * 31 + load_word(tail_at(at));
    if ((position + 1) % kRatio == 0) {
      store_word(row_at(position / kRatio), row);
      context = absorb(context, row);
    }
    value = mix64(absorb(context, row));
  }
}

std::byte* HashingModel::cell(const Placement& placement, std::span<const PageId> table, int row, int head) {
  const int index = row / placement.rows_per_page;
  ESTAFET_CHECK(index < count_of(table) && table[index] >= 0 && table[index] < layout_.pools[placement.pool].pages);
  return memory_.data() + placement.cell_offset(table, row, head);
}

void HashingModel::copy_to_host(std::span<const CopyRun> runs, std::byte* host) const {
  meanwhile_();
  copy_runs(runs, memory_.data(), host);
}

void HashingModel::copy_from_host(std::span<const CopyRun> runs, const std::byte* host) {
  meanwhile_();
  copy_runs(runs, host, memory_.data());
}

void HashingModel::zero(std::span<const ZeroRun> runs) { zero_runs(runs, memory_.data()); }

void HashingModel::copy_page(const PageCopy& copy) {
  queue_.enqueue([this, copy] { copy_from_host(page_copy_runs(layout_, copy), memory_.data()); });
}

void HashingModel::stage(std::span<const CopyRun> runs, std::byte* host) {
  queue_.enqueue([this, own = std::vector(runs.begin(), runs.end()), host] { copy_to_host(own, host); });
}

void HashingModel::discard(int pool, Range pages) { zero(page_extents(layout_, pool, pages)); }

}  // namespace estafet
