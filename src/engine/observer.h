#pragma once

#include <cstdint>

#include "base/types.h"
#include "cache/block_event.h"
#include "engine/request.h"
#include "transfer/events.h"

namespace estafet {

enum class EngineCounter : uint8_t {
  kPromptTokensComputed,
  kPromptTokensFromCache,
  kPromptTokensTransferred,
  kGenerationTokens,
  kPrefixCacheQueries,  // these four count tokens
  kPrefixCacheHits,
  kExternalCacheQueries,
  kExternalCacheHits,
  kPreemptions,
  kDrafts,  // that the model has verified
  kDraftTokens,
  kAcceptedDraftTokens,
  kFailedTransfers,
  kFailedNotifications,
  kExpiredLeases,
  kForeignArithmeticTransfers,  // KV that another instruction set or kernel revision computed
};

// One choice's life.
struct FinishedChoice {
  FinishReason reason = FinishReason::kNone;
  int prompt_tokens = 0;
  int generated_tokens = 0;
  int max_tokens = 0;
  Duration queued{};   // from arrival to the first step
  Duration prefill{};  // from the first step to the first token
  Duration decode{};   // from the first token to the last
  Duration total{};
};

// Called with the engine locked: each call must be quick and must not call the engine.
class EngineObserver {
 public:
  virtual ~EngineObserver() = default;

  virtual void count(EngineCounter /*counter*/, int64_t /*amount*/) {}
  virtual void on_first_token(Duration /*since_arrival*/) {}
  virtual void on_next_token(Duration /*since_last*/) {}
  virtual void on_draft_token_accepted(int /*position*/) {}
  virtual void on_choice_finished(const FinishedChoice& /*choice*/) {}
  virtual void on_transfer_finished(const FinishedTransfer& /*transfer*/) {}
  // Asked once. Empty if nobody wants to know what is cached.
  virtual BlockEventSink block_event_sink() { return {}; }
};

}  // namespace estafet
