#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace estafet::bpe {

struct DecodedToken {
  std::string bytes;
  bool first = false;  // whether it starts the text
  bool fallback_byte = false;
};

// From a token's spelling to its bytes. Only decoders that treat each token on its own are accepted, which is what
// makes streaming exact.
class Decoder {
 public:
  using Step = std::function<void(DecodedToken&)>;

  explicit Decoder(const Json& section);

  DecodedToken decode(std::string_view spelling, bool first) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace estafet::bpe
