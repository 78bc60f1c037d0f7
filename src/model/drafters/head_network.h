#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/draft_head.h"
#include "model/drafters/head_source.h"
#include "model/family.h"

namespace estafet {

// The served model, as a head sees it. Only its last stage has these weights.
struct HeadTarget {
  const ModelConfig& config;
  const Family& family;
  const DecoderSpec& spec;
  std::shared_ptr<Linear> embedding;
  std::shared_ptr<Linear> head;
  const Norm* final_norm = nullptr;
};

// The layers of one kind of head. They number on from the model's. Its buffers come from `slots`, which `pass` has too.
class HeadNetwork {
 public:
  virtual ~HeadNetwork() = default;

  // The model's layers whose input it reads, in ascending order. The last layer's result enters one more.
  virtual const std::vector<int>& tapped_layers() const = 0;
  virtual std::vector<PartShare> cache_parts(const Backend& backend) const = 0;
  // Ends a forward pass of the model, whose tapped states lie side by side.
  virtual void write_cache(Pass& pass, BufferSlots& slots, const Batch& batch, Tensor tapped) = 0;
  // As DraftHead::guess().
  virtual std::vector<std::vector<TokenId>> guess(Pass& pass, BufferSlots& slots,
                                                  std::span<const GuessRequest> requests) const = 0;
};

// In these `loader` is at the root of the head's checkpoint.
std::unique_ptr<HeadNetwork> load_mtp_head(const Loader& loader, const HeadTarget& target);
std::unique_ptr<HeadNetwork> load_eagle_head(const Loader& loader, const ModelConfig& config, const HeadTarget& target);
std::unique_ptr<HeadNetwork> load_eagle3_head(const Loader& loader, const ModelConfig& config,
                                              const HeadTarget& target);
std::unique_ptr<HeadNetwork> load_dflash_head(const Loader& loader, const ModelConfig& config,
                                              const HeadTarget& target);

// Whether load_mtp_head() knows the family, and finds a head among the tensors.
bool has_mtp_head(const Loader& loader, const Family& family, const DecoderSpec& spec);

}  // namespace estafet
