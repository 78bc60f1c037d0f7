#include "transfer/messages.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "transfer/fields.h"

namespace estafet {

TokenHashes TokenHashes::of(const TokenChain& chain, int tokens) {
  TokenHashes result{.tokens = tokens};
  for (int hashed = 0; hashed < tokens; hashed += TokenChain::kLinkTokens) {
    result.hashes.push_back(chain.hash(std::min(hashed + TokenChain::kLinkTokens, tokens)));
  }
  return result;
}

int TokenHashes::matching(const TokenHashes& other) const {
  const auto equal = static_cast<int>(std::ranges::mismatch(hashes, other.hashes).in1 - hashes.begin());
  return std::max(0, std::min({equal * TokenChain::kLinkTokens, tokens, other.tokens}));
}

}  // namespace estafet

namespace estafet::codec {

ESTAFET_FIELDS(PrefixHash, high, low)
ESTAFET_FIELDS(WorkerCard, courier, heads)
ESTAFET_FIELDS(Ticket, holder, engine_id, incarnation, lease, tokens)
ESTAFET_FIELDS(wire::Hello, engine_id, incarnation, identity, arithmetic, parts, lease_milliseconds, refers, workers)
ESTAFET_FIELDS(wire::Open, fetch, lease, wait_milliseconds, tokens, hashes)
ESTAFET_FIELDS(wire::Ready, fetch, matching_tokens, grant)
ESTAFET_FIELDS(wire::Read, fetch, grant, key, tokens, heads, to_device)
ESTAFET_FIELDS(wire::DevicePayload, tag, bytes, checksum)
ESTAFET_FIELDS(wire::Refuse, fetch, try_again, reason)
ESTAFET_FIELDS(wire::Release, lease, may_precede_offer)
ESTAFET_FIELDS(wire::Referral, fetch, rank)
ESTAFET_FIELDS(wire::Parcel, fetch, slices, mixed_arithmetic, on_device)

}  // namespace estafet::codec

namespace estafet::wire {

Duration Open::wait() const {
  using std::chrono::milliseconds;
  return std::clamp<milliseconds>(milliseconds(wait_milliseconds), {}, std::chrono::hours(24));
}

std::string encode(Message message) { return codec::encode(std::move(message)); }

Message decode(std::string_view bytes) { return codec::decode<Message>(bytes); }

}  // namespace estafet::wire
