#include "transfer/messages.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "transfer/fields.h"

namespace estafet::codec {

ESTAFET_FIELDS(PrefixHash, high, low)
ESTAFET_FIELDS(WorkerCard, courier, heads)
ESTAFET_FIELDS(Ticket, holder, engine_id, incarnation, lease, tokens)
ESTAFET_FIELDS(wire::Hello, engine_id, incarnation, identity, arithmetic, parts, lease_milliseconds, refers, workers)
ESTAFET_FIELDS(wire::Open, fetch, lease, wait_milliseconds, tokens, hashes)
ESTAFET_FIELDS(wire::Ready, fetch, matching_tokens, grant)
ESTAFET_FIELDS(wire::Read, fetch, grant, key, tokens, heads)
ESTAFET_FIELDS(wire::Refuse, fetch, try_again, reason)
ESTAFET_FIELDS(wire::Release, lease, may_precede_offer)
ESTAFET_FIELDS(wire::Referral, fetch, rank)

// The mark is a last byte that only a marked parcel has. So a release that knows no mark reads all other parcels, and
// refuses these.
void fields(Encoder& encoder, wire::Parcel& parcel) {
  encoder(parcel.fetch, parcel.slices);
  if (parcel.mixed_arithmetic) encoder(parcel.mixed_arithmetic);
}

void fields(Decoder& decoder, wire::Parcel& parcel) {
  decoder(parcel.fetch, parcel.slices);
  if (!decoder.at_end()) decoder(parcel.mixed_arithmetic);
}

}  // namespace estafet::codec

namespace estafet::wire {

Duration Open::wait() const {
  using std::chrono::milliseconds;
  return std::clamp<milliseconds>(milliseconds(wait_milliseconds), {}, std::chrono::hours(24));
}

std::string encode(Message message) { return codec::encode(std::move(message)); }

Message decode(std::string_view bytes) { return codec::decode<Message>(bytes); }

}  // namespace estafet::wire
