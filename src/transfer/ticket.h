#pragma once

#include <cstdint>
#include <string>

#include "base/endpoint.h"
#include "base/types.h"

namespace estafet {

// Tells a peer where a sequence's KV can be fetched. It travels through routers and clients, so it is untrusted.
struct Ticket {
  Endpoint holder;
  std::string engine_id;    // empty if not known
  std::string incarnation;  // of the holder's process; empty if not known
  std::string lease;
  int tokens = 0;  // for information: the holder's word decides
};

enum class Handover : uint8_t {
  kPrompt,        // prefill to decode: all of the prompt but its last token
  kConversation,  // decode back to prefill: whatever prefix the next turn shares with this one
};

struct FetchRequest {
  Ticket ticket;
  Handover handover = Handover::kPrompt;
  // Push mode: the holder may not have seen its leg yet, so an unknown lease is waited for.
  bool may_precede_offer = false;
};

struct OfferRequest {
  std::string lease;
  // A kPrompt offer runs one choice for one token, whatever the request says.
  Handover handover = Handover::kPrompt;
};

}  // namespace estafet
