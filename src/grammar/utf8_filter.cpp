#include "grammar/utf8_filter.h"

#include <algorithm>
#include <string_view>

namespace estafet::grammar {
namespace {

using Utf8State = Utf8Filter::State;

struct ByteStep {
  Utf8State from;
  uint8_t lowest;
  uint8_t highest;
  Utf8State to;
};

// Unicode's table of well-formed sequences. States 1 to 3 lack that many bytes, and the others a restricted one first.
constexpr std::array<ByteStep, 16> kByteSteps{{{0, 0x00, 0x7f, 0},
                                               {0, 0xc2, 0xdf, 1},
                                               {0, 0xe0, 0xe0, 4},
                                               {0, 0xe1, 0xec, 2},
                                               {0, 0xed, 0xed, 5},
                                               {0, 0xee, 0xef, 2},
                                               {0, 0xf0, 0xf0, 6},
                                               {0, 0xf1, 0xf3, 3},
                                               {0, 0xf4, 0xf4, 7},
                                               {1, 0x80, 0xbf, 0},
                                               {2, 0x80, 0xbf, 1},
                                               {3, 0x80, 0xbf, 2},
                                               {4, 0xa0, 0xbf, 1},
                                               {5, 0x80, 0x9f, 1},
                                               {6, 0x90, 0xbf, 2},
                                               {7, 0x80, 0x8f, 2}}};

Utf8State state_after_text(Utf8State state, std::string_view text) {
  for (const uint8_t byte : text) {
    const auto* step = std::ranges::find_if(kByteSteps, [&](const ByteStep& candidate) {
      return candidate.from == state && byte >= candidate.lowest && byte <= candidate.highest;
    });
    if (step == kByteSteps.end()) return Utf8Filter::kStateCount;
    state = step->to;
  }
  return state;
}

}  // namespace

Utf8Filter::Utf8Filter(std::span<const std::string> token_texts) : transitions_(token_texts.size()) {
  for (State state = 0; state < kStateCount; ++state) {
    masks_[state].resize(ceil_div(token_texts.size(), kMaskWordBits));
    for (size_t token = 0; token < token_texts.size(); ++token) {
      transitions_[token][state] = state_after_text(state, token_texts[token]);
      if (transitions_[token][state] == kStateCount) continue;
      masks_[state][token / kMaskWordBits] |= 1U << (token % kMaskWordBits);
    }
  }
}

void Utf8Filter::narrow(TokenMask& mask, State state) const {
  for (size_t word = 0; word < mask.size(); ++word) mask[word] &= masks_[state][word];
}

}  // namespace estafet::grammar
