#pragma once

#include <optional>
#include <string>

#include "api/options.h"
#include "api/request/fields.h"
#include "base/json_fwd.h"
#include "engine/engine.h"
#include "transfer/ticket.h"

namespace estafet::api {

// A request's part in a prefill/decode split: vLLM's kv_transfer_params, in the engine's terms.
class TransferLeg {
 public:
  // Reads the body's kv_transfer_params. `request_id` is the client's, if it gave one. When this throws, whatever it
  // had understood can still be declined.
  void read(const Field& body, const std::optional<std::string>& request_id, const ApiOptions& options);

  // A prefill leg computes the prompt for a peer, and its own output is discarded.
  bool is_prefill() const { return offer_ && offer_->handover == Handover::kPrompt; }

  // Each prompt of a request has a lease of its own.
  std::optional<FetchRequest> fetch(int prompt) const;
  std::optional<OfferRequest> offer(int prompt) const;
  TierCaps tier_caps() const { return tier_caps_; }

  // Frees what a peer holds or awaits for a request that will not be answered. The engine itself ends the fetches of
  // the first `submitted` prompts. Every offer is withdrawn, since one stays after its prompt has finished.
  void decline(Engine& engine, int prompts, int submitted = 0) const;

  // The kv_transfer_params of the reply, for the ticket of any of its prompts.
  Json reply_params(const Ticket& ticket, const ApiOptions& options) const;

 private:
  void read_handover(const Field& params, const std::optional<std::string>& request_id, const ApiOptions& options);

  TierCaps tier_caps_;
  std::optional<FetchRequest> fetch_;
  std::optional<OfferRequest> offer_;
};

}  // namespace estafet::api
