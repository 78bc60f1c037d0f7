#pragma once

#include <memory>

#include "engine/steps/step.h"
#include "transfer/fields.h"

// A step and its results, as they cross to a worker and back.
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

}  // namespace estafet::codec
