#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/stored_weights.h"

namespace estafet::gguf {
namespace {

// Keeps GGUF's type ids apart from the encodings of safetensors.
constexpr uint64_t kFirstGgufEncoding = 1U << 16U;

// From the start of a name in Hugging Face's checkpoints, or from the part after a layer's number, to GGUF's.
constexpr auto kTensorNameParts = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model.embed_tokens.", "token_embd."},
    {"model.norm.", "output_norm."},
    {"lm_head.", "output."},
    {"model.layers.", "blk."},
    {"input_layernorm.", "attn_norm."},
    {"post_attention_layernorm.", "ffn_norm."},
    {"self_attn.q_proj.", "attn_q."},
    {"self_attn.k_proj.", "attn_k."},
    {"self_attn.v_proj.", "attn_v."},
    {"self_attn.o_proj.", "attn_output."},
    {"self_attn.q_norm.", "attn_q_norm."},
    {"self_attn.k_norm.", "attn_k_norm."},
    {"mlp.gate_proj.", "ffn_gate."},
    {"mlp.up_proj.", "ffn_up."},
    {"mlp.down_proj.", "ffn_down."},
});

std::string stored_name(std::string name) {
  for (const auto& [from, to] : kTensorNameParts) {
    if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
  }
  return name;
}

using ReadBytes = std::function<void(int64_t first, int64_t count, void* destination)>;

// With a `head_size`, the file has the two halves of each head's rows interleaved, and they are read apart again.
ReadBytes read_in_model_order(HashingReader& reader, int head_size) {
  if (head_size == 0) return std::bind_front(&HashingReader::read_rows, &reader);
  return [&reader, head_size](int64_t first, int64_t count, void* destination) {
    const int half = head_size / 2;
    for (int64_t row = first; row < first + count; ++row) {
      const int64_t place = row % head_size;
      const int64_t stored = row - place + 2 * (place % half) + place / half;
      reader.read_rows(stored, 1, static_cast<char*>(destination) + (row - first) * reader.row_bytes());
    }
  };
}

QuantizedSource unpacking(const TensorType& type, int64_t columns, ReadBytes read_bytes) {
  const auto read = [&type, columns, read_bytes = std::move(read_bytes)](int64_t first, int64_t count,
                                                                         const QuantizedRows& rows) {
    const int64_t blocks = count * columns / type.block_size;
    const int groups = type.block_size / type.group_size;
    std::vector<uint8_t> bytes(blocks * type.block_bytes);
    read_bytes(first, count, bytes.data());
    for (int64_t block = 0; block < blocks; ++block) {
      type.unpack(&bytes[block * type.block_bytes], rows.codes + block * type.block_size, rows.scales + block * groups,
                  type.kind == CodeKind::kOffset ? rows.offsets + block * groups : nullptr);
    }
  };
  const FactorType factors = type.block_size == type.group_size ? FactorType::kFloat16 : FactorType::kFloat32;
  return {{type.kind, type.bits, type.group_size, factors}, read};
}

class GgufWeights final : public StoredWeights {
 public:
  explicit GgufWeights(const File& file)
      : file_(file), interleaved_head_size_(read_architecture(file) == "llama" ? read_head_size(file) : 0) {}

  bool contains(const std::string& name) const override { return file_.tensors().contains(stored_name(name)); }

  TensorSource tensor(const std::string& model_name, std::span<const int64_t> shape) override {
    const std::string name = stored_name(model_name);
    const TensorEntry& entry = find(name, shape);
    const TensorType& type = file_.type_of(name);
    const int64_t columns = shape.back();
    const int64_t rows = std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
    const int head_size = interleaving_of(name, shape.front());
    StoredRows stored{&file_.data(), entry.offset, rows, columns / type.block_size * type.block_bytes,
                      kFirstGgufEncoding + type.id + (static_cast<uint64_t>(head_size) << 32U)};
    if (head_size != 0 && shape.size() == 1) return interleaved_bias(name, stored, head_size);
    const ReadBytes read = read_in_model_order(hand_out(name, stored), head_size);
    if (type.dtype) return {*type.dtype, rows, columns, read};
    return make_quantized_source(rows, columns, unpacking(type, columns, read));
  }

  IntegerSource integers(const std::string& name, std::span<const int64_t> /*shape*/, int64_t /*limit*/) override {
    fail(ErrorKind::kUnsupported, "{}: tensors of integers, such as {}, need safetensors files", file_.name(), name);
  }

  std::vector<std::string> unused() const override {
    std::vector<std::string> names;
    for (const auto& [name, entry] : file_.tensors()) {
      if (!handed_out(name) && name != kRopeFactorsTensor) names.push_back(name);
    }
    return names;
  }

 private:
  const TensorEntry& find(const std::string& name, std::span<const int64_t> shape) const {
    const auto found = file_.tensors().find(name);
    if (found == file_.tensors().end()) {
      fail(ErrorKind::kInvalid, "{} has no tensor {}, which its settings call for", file_.name(), name);
    }
    if (!std::ranges::equal(found->second.shape, shape)) {
      fail(ErrorKind::kInvalid, "{}: tensor {} has shape {}, but its settings call for {}", file_.name(), name,
           found->second.shape, shape);
    }
    return found->second;
  }

  // The size of the heads whose halves are interleaved, or 0.
  int interleaving_of(const std::string& name, int64_t outputs) const {
    const bool rotated = name.find(".attn_q.") != std::string::npos || name.find(".attn_k.") != std::string::npos;
    if (!rotated || interleaved_head_size_ == 0) return 0;
    if (interleaved_head_size_ % 2 != 0 || outputs % interleaved_head_size_ != 0) {
      fail(ErrorKind::kInvalid, "{}: tensor {} is not made of heads of an even size", file_.name(), name);
    }
    return interleaved_head_size_;
  }

  // Its elements are out of order, so each is read as a row.
  TensorSource interleaved_bias(const std::string& name, StoredRows stored, int head_size) {
    const TensorType& type = file_.type_of(name);
    if (!type.dtype) {
      fail(ErrorKind::kUnsupported, "{}: the bias {} is {}, which is not supported", file_.name(), name, type.name);
    }
    stored.rows = std::exchange(stored.row_bytes, type.block_bytes) / type.block_bytes;
    const ReadBytes read = read_in_model_order(hand_out(name, stored), head_size);
    return {*type.dtype, 1, stored.rows, [read, size = stored.rows](int64_t first, int64_t count, void* destination) {
              read(first * size, count * size, destination);
            }};
  }

  const File& file_;
  int interleaved_head_size_;
};

}  // namespace

std::unique_ptr<Weights> open_weights(const File& file) { return std::make_unique<GgufWeights>(file); }

}  // namespace estafet::gguf
