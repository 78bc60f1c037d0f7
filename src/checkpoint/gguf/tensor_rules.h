#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/gguf/file.h"

// Where llama.cpp's converter puts each tensor of a Hugging Face checkpoint, and what it does to it.
namespace estafet::gguf {

// The outputs of the stored tensor that are the model's. An output is a matrix's row or a vector's element.
enum class Slice : uint8_t {
  kAll,
  kFirst,
  kNextToLast,  // before a last slice of the same size
  kLast,
  kExpert,
  kExpertGate,  // each expert has its gate, and then its up part
  kExpertUp,
};

// How they are shuffled, in an architecture that does so.
enum class Shuffle : uint8_t {
  kNone,
  kRopePairs,    // the two halves of each head are interleaved
  kTiledHeads,   // an output for each value head: the first of every key head, then the second, and so on
  kTiledValues,  // the same for the last outputs, with a value's size for each head
  kTiledInputs,  // the same for the columns
  kByKeyHead,    // two slices take turns, key head by key head
};

struct TensorRule {
  // A name that ends in a dot is a module's, and stands for its weight and its bias. `#` is an expert's number.
  std::string_view model;
  std::string_view stored;
  Slice slice = Slice::kAll;
  Shuffle shuffle = Shuffle::kNone;
  std::string_view architecture{};  // empty for all
};

// Where one of the model's tensors is in the file.
struct TensorMatch {
  std::string name;
  const TensorRule* rule = nullptr;
  int expert = 0;
};

// By the first rule that names a tensor of the file.
std::optional<TensorMatch> find_stored_tensor(const File& file, std::string_view model_name);

// For the few tensors of integers that become one of the architecture's keys.
std::optional<std::string_view> find_stored_key(std::string_view model_name);

// For messages: what the file would usually call it.
std::string usual_stored_name(std::string_view model_name);

}  // namespace estafet::gguf
