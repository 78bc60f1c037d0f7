#include "cluster/protocol.h"

#include <memory>

#include "transfer/fields.h"

namespace estafet::codec {

template <typename T>
void fields(auto& io, std::shared_ptr<const T>& pointer) {
  std::optional<T> value = pointer ? std::optional(*pointer) : std::nullopt;
  io(value);
  if (value && !pointer) pointer = std::make_shared<const T>(std::move(*value));
}

template <typename T>
void fields(auto& io, SharedList<T>& list) {
  std::vector<T> items(list.begin(), list.end());
  io(items);
  if (list.empty() && !items.empty()) list = std::move(items);
}

ESTAFET_FIELDS(SamplingParams, temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty,
               frequency_penalty, logit_bias, allowed_tokens, banned_sequences, seed, min_tokens, end_tokens, logprobs)
ESTAFET_FIELDS(StateSave, tokens, page)
ESTAFET_FIELDS(PageCopy, pool, from, to)
ESTAFET_FIELDS(TableChange, pool, first, pages)
ESTAFET_FIELDS(ChunkPlan, afresh, new_tokens, table_changes, state, saves, copies, rows_ahead)
ESTAFET_FIELDS(SequenceSetup, sampling, prompt_length, choice, salt)
ESTAFET_FIELDS(PictureSize, width, height)
ESTAFET_FIELDS(Picture, size, bytes)
ESTAFET_FIELDS(PromptImage, tokens, columns, is_mutual, digest, picture)
ESTAFET_FIELDS(DraftOrder, tokens, scope)
ESTAFET_FIELDS(StepEntry, sequence, chunk, plan, setup, images, pending, drafted, samples, masked, scored, top_scores,
               next_draft, adapter_slot)
ESTAFET_FIELDS(Staging, source, destination, settled, total)
ESTAFET_FIELDS(ModuleUpdate, module, rank, down, up)
ESTAFET_FIELDS(Adapter, name, number, digest, dtype, updates)
ESTAFET_FIELDS(AdapterLoad, slot, adapter)
ESTAFET_FIELDS(Step, entries, ended, staging, reports_layers, adapter_loads)

ESTAFET_FIELDS(RankedToken, token, logprob, rank)
ESTAFET_FIELDS(TokenScore, chosen, top)
ESTAFET_FIELDS(Sample, token, score)
ESTAFET_FIELDS(Draft, tokens, time)
ESTAFET_FIELDS(EntryResult, samples, scores, draft)

ESTAFET_FIELDS(Settled, total, tokens, layers)
ESTAFET_FIELDS(GrantOrder, grant, key, tokens, settled, tables, staged, mixed_arithmetic)
ESTAFET_FIELDS(RevokeOrder, grant)
ESTAFET_FIELDS(Route, source, heads)
ESTAFET_FIELDS(FetchOrder, fetch, grant, key, tokens, tables, routes, shared_link)
ESTAFET_FIELDS(CancelOrder, fetch)
ESTAFET_FIELDS(Revoked, grant)
ESTAFET_FIELDS(FinishedTransfer, bytes, descriptors, post_time, total_time)
ESTAFET_FIELDS(FetchEnded, fetch, statistics, failure, lost_link, mixed_arithmetic)

ESTAFET_FIELDS(PartShare, part, heads)
ESTAFET_FIELDS(AdaptableModule, name, outputs, inputs)
ESTAFET_FIELDS(PageGeometry, block_size, pages, order, budget)
ESTAFET_FIELDS(UcxTransportOptions, host, port, allowed_peers, secret, link_timeout, device_memory)
ESTAFET_FIELDS(CellSelection, tables, slices)

ESTAFET_FIELDS(control::Join, terms, rank, address)
ESTAFET_FIELDS(control::Loaded, identity, tower_identity, arithmetic, shares, weight_bytes, host, available_bytes,
               borrowed_bytes, adaptable_modules)
ESTAFET_FIELDS(control::Start, geometry, staging, transport, idle_link_duration, overlap)
ESTAFET_FIELDS(control::Addresses, bytes)
ESTAFET_FIELDS(control::Started, courier)
ESTAFET_FIELDS(control::Masks, masks)
ESTAFET_FIELDS(control::StepDone, results)
ESTAFET_FIELDS(control::CellRequest, cells, bytes)
ESTAFET_FIELDS(control::Cells, bytes)
ESTAFET_FIELDS(control::Discard, staged, pool, pages)
ESTAFET_FIELDS(control::Farewell, reason)

}  // namespace estafet::codec

namespace estafet::control {

std::string encode_for_head(ToHead message) { return codec::encode(std::move(message)); }
std::string encode_for_worker(ToWorker message) { return codec::encode(std::move(message)); }
ToHead decode_at_head(std::string_view bytes) { return codec::decode<ToHead>(bytes); }
ToWorker decode_at_worker(std::string_view bytes) { return codec::decode<ToWorker>(bytes); }

}  // namespace estafet::control
