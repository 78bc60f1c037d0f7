#pragma once

#include <fmt/format.h>

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/backend.h"
#include "base/types.h"
#include "checkpoint/weights.h"
#include "model/cost.h"
#include "model/loading/adapter_sites.h"
#include "model/parallel.h"

namespace estafet {

// One table serves every sequence, so a token's rotation depends on its position alone.
struct RopeTable {
  std::vector<float> inverse_frequencies;  // one for each pair of a head's elements
  float scale = 1;                         // of the cosine and the sine

  int turned() const { return 2 * count_of(inverse_frequencies); }  // elements of a head
  bool operator==(const RopeTable&) const = default;
};

// What the loaders of one model share.
struct LoadRecord {
  Weights& weights;
  Sharding sharding;
  const Capabilities* device = nullptr;  // null if any will do
  std::string architecture;
  ModelCost cost;
  std::string fingerprint;  // the settings that the weights' names and shapes do not already fix
  std::vector<std::pair<RopeTable, std::shared_ptr<const Rope>>> ropes;
  int block_multiple = 1;  // a cache page of a multiple of so many tokens holds whole pooled rows
  std::shared_ptr<AdapterSites> adapter_sites = std::make_shared<AdapterSites>();
};

// The rows of one projection that a rank loads.
struct RowSelection {
  std::string name;
  int outputs = 0;  // of the whole projection
  std::vector<Range> rows;
  bool sensitive = false;  // to rounding, so that quantisation leaves it at least 8 bits
};

inline RowSelection all_rows(std::string name, int outputs, bool sensitive = false) {
  return {std::move(name), outputs, {{0, outputs}}, sensitive};
}

// Moves the tensors under one prefix of a checkpoint into a backend.
//
// Without a backend it only surveys: it checks and counts the tensors, and every load gives null. That is how a config
// is checked before its weights are fetched, and how a rank passes over what other ranks hold.
class Loader {
 public:
  Loader(LoadRecord& record, Backend* backend) : record_(&record), backend_(backend) {}

  // Each of these gives a changed copy. This one is at the module `name`.
  Loader under(std::string_view name) const;
  Loader surveying() const;
  // For the cost of weights that only this share of the tokens are multiplied by: 0 for a table that is only looked up.
  Loader used_by(double share) const;
  // For projections that are stored with a row for each input, as GPT-2's are.
  Loader transposing() const;

  const Sharding& sharding() const { return record_->sharding; }
  // This rank's share. Throws, naming `what`, unless the tensor ranks divide the heads evenly.
  Range own_heads(int heads, std::string_view what) const;
  // The same for heads that several ranks may hold at once, such as KV heads.
  Range own_or_shared_heads(int heads, std::string_view what) const;
  // This rank's share of a projection's outputs, as TensorRanks::own_columns() takes it.
  RowSelection own_rows(std::string name, int outputs, bool sensitive = false) const;

  // Throws kUnsupported, naming `what`, if `elements` is past that limit of the device.
  void require_at_most(int Capabilities::* limit, int elements, std::string_view what) const;

  // Made-up weights have every name.
  bool has(std::string_view name) const;
  bool has_shape(std::string_view name, std::initializer_list<int64_t> shape) const;
  bool made_up() const { return record_->weights.made_up(); }
  // The first of the modules or tensors that the checkpoint has, or else the first.
  std::string spelling(std::initializer_list<std::string_view> names, std::string_view member = ".weight") const;

  // Ask once for each tensor, and for all of it, so that every rank finds the same identity.
  TensorSource tensor(std::string_view name, std::initializer_list<int64_t> shape) const;
  // As Weights::turned_codes().
  std::optional<TensorSource> turned_codes(std::string_view name, std::initializer_list<int64_t> shape) const;
  // Some elements of a vector of `size`.
  TensorSource elements(std::string_view name, int size, Range own) const;
  // A tensor of one element.
  float number(std::string_view name) const;
  // A table of values from 0 to below `limit`.
  IntegerSource integers(std::string_view name, std::initializer_list<int64_t> shape, int64_t limit) const;
  // Several projections of one input, with their outputs side by side.
  LinearSource sources(std::initializer_list<RowSelection> projections, int inputs, bool bias = false) const;
  // The same for projections that are stored as one: each range of its rows is a projection of its own.
  LinearSource fused_sources(const RowSelection& fused, int inputs, bool bias) const;

  std::unique_ptr<Linear> linear(const LinearSource& source) const;
  // All of a projection without a bias, as every rank holds it.
  std::unique_ptr<Linear> whole_linear(const std::string& name, int outputs, int inputs, bool sensitive = false) const;
  // An embedding or an output head, of which each tensor rank holds some tokens' rows.
  std::unique_ptr<Linear> token_table(const std::string& name, int tokens, int columns) const;
  std::unique_ptr<Norm> norm(std::string_view name, int size, const NormForm& form) const;
  // Only an RMS norm.
  std::unique_ptr<Norm> norm(const TensorSource& weight, const NormForm& form) const;
  // As Backend::load_layer_norm(). Unlike the others, it leaves it to the caller to record() the form.
  std::unique_ptr<Norm> layer_norm(const TensorSource& weight, const TensorSource* biases, const NormForm& form) const;
  std::unique_ptr<Norm> unweighted_norm(int size, float epsilon) const;
  std::unique_ptr<Values> values(const TensorSource& source) const;
  // Equal tables share one rope.
  std::shared_ptr<const Rope> rope(const RopeTable& table) const;

  // Makes settings part of the model's identity. A layer passes all that affect its result, apart from shapes.
  // Loading a norm, a rope or an activation records its settings too. The order counts, so a layer that loads its
  // pieces in another order gets another identity.
  template <typename... Settings>
  void record(const Settings&... settings) const {
    ((record_->fingerprint += fmt::format("{} ", settings)), ...);
  }
  // The same for cached rows that each stand for so many tokens. It also makes the block size a multiple of that.
  void record_pooling(int tokens_per_row) const;
  ModelCost& cost() const { return record_->cost; }
  // Of the linears that have been loaded or surveyed.
  std::shared_ptr<const AdapterSites> adapter_sites() const { return record_->adapter_sites; }

 private:
  LoadRecord* record_;
  Backend* backend_;
  std::string prefix_;
  double usage_ = 1;
  bool transposing_ = false;
};

}  // namespace estafet
