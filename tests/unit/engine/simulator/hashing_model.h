#pragma once

#include <functional>
#include <map>
#include <vector>

#include "engine/simulator/fake_queue.h"
#include "model/draft_head.h"
#include "model/loading/adapter_sites.h"
#include "model/model.h"

namespace estafet {

struct HashingLayer {
  enum class Kind : uint8_t {
    kFull,        // tiles and plain rows
    kWindow,      // the same, of which a token sees `window` earlier ones
    kState,       // one running hash a head
    kCompressed,  // a row for every four tokens, made from a window over the unfinished tail
  };

  Kind kind = Kind::kFull;
  int window = 0;
};

using HashingLayers = std::vector<HashingLayer>;

inline HashingLayers dense_layers() { return HashingLayers(2); }
// Unless `head` is 0, with the parts of the drafting head of that number.
std::vector<Part> parts_of_layers(const HashingLayers& layers, int head = 0);

// A model whose logits hash every cache byte that it reads, so any wrong byte changes its answer.
class HashingModel final : public Model, private CacheMemory, private DraftHead {
 public:
  static constexpr int kVocabulary = 24;

  // `meanwhile` is called wherever another thread could get in: between layers and before copies.
  HashingModel(HashingLayers layers, uint64_t weights, std::function<void()> meanwhile);

  // Its tower gives a picture a token for each pixel of its width, and this is added to that token's input.
  static int embedding_of(const Picture& picture, int token) { return 100 * (picture.bytes.front() + 1) + token; }

  // The same function, for weights of 0, with no cache and one token at a time.
  class Solo {
   public:
    explicit Solo(const HashingLayers& layers) : layers_(layers), inputs_(layers.size()), contexts_(layers.size()) {}

    std::vector<float> feed(TokenId token, int embedding = 0);
    uint64_t state() const { return state_; }

   private:
    HashingLayers layers_;
    std::vector<std::vector<uint64_t>> inputs_;
    std::vector<uint64_t> contexts_;
    uint64_t state_ = 0;
  };

  // What the head found in the cache whenever it guessed. Any other row than these two kinds aborts.
  struct HeadRows {
    int64_t exact = 0;  // as after a cold start
    int64_t blank = 0;  // zero, or made of a state that is
  };

  // Before the cache is allocated. The head guesses three tokens in four right.
  void add_head(int number, HeadRows& found) {
    head_ = number;
    head_rows_ = &found;
  }

  int vocabulary_size() const override { return kVocabulary; }
  std::vector<PartShare> cache_parts() const override { return whole_shares(parts_of_layers(layers_, head_)); }
  CacheMemory& allocate_cache(const PageGeometry& geometry) override;
  bool forward(const Batch& batch, const LayerObserver& observer) override;
  void sample(std::span<const SampleRow> rows) override;
  std::vector<float> hidden_states() override { fail(ErrorKind::kUnsupported, "it has no hidden states"); }
  StepQueue& queue() override { return queue_; }
  // They are empty, so adapters take slots and change hashes, but no value.
  const AdapterSites* adapter_sites() const override { return &adapter_sites_; }
  DraftHead* draft_head() override { return head_ != 0 ? this : nullptr; }

  FakeQueue& device() { return queue_; }
  int placeholders() const { return placeholders_; }  // that it has been given as input
  int image_rows() const { return image_rows_; }
  std::vector<int> latest_chunks() const;

 private:
  // A step's own copy of its batch, and each row's value so far.
  struct Work {
    Batch batch;
    std::vector<PageTables> tables;
    std::vector<std::vector<StateSave>> saves;
    std::vector<TokenId> tokens;
    std::vector<uint64_t> values;
  };

  const PageTables& update_tables(const BatchEntry& entry);
  void run_layer(Work& work, int layer);
  // Each turns an entry's inputs into its outputs, with the layer's two parts.
  void attend(const Placement* parts, const BatchEntry& entry, uint64_t* values);
  void recur(const Placement* parts, const BatchEntry& entry, uint64_t* values);
  void compress(const Placement* parts, const BatchEntry& entry, uint64_t* values);
  std::byte* cell(const Placement& placement, std::span<const PageId> table, int row, int head = 0);

  void write_head_rows(const Work& work);
  std::vector<std::vector<TokenId>> guess(std::span<const GuessRequest> requests) override;
  std::vector<TokenId> guess_one(const GuessRequest& request);

  const CacheLayout& layout() const override { return layout_; }
  void copy_to_host(std::span<const CopyRun> runs, std::byte* host) const override;
  void copy_from_host(std::span<const CopyRun> runs, const std::byte* host) override;
  void zero(std::span<const ZeroRun> runs) override;
  void copy_page(const PageCopy& copy) override;
  void discard(int pool, Range pages) override;
  void stage(std::span<const CopyRun> runs, std::byte* host) override;

  HashingLayers layers_;
  uint64_t weights_;
  std::function<void()> meanwhile_;
  CacheLayout layout_;
  std::vector<std::byte> memory_;
  FakeQueue queue_;
  AdapterSites adapter_sites_;
  // As a device does, it copies only what is new under a key.
  std::map<uint64_t, PageTables> tables_;
  std::map<uint64_t, std::vector<TokenId>> settled_;
  std::shared_ptr<Work> latest_;
  int placeholders_ = 0;
  int image_rows_ = 0;
  int head_ = 0;
  HeadRows* head_rows_ = nullptr;
};

}  // namespace estafet
