#include "api/generation.h"

#include <algorithm>
#include <span>

#include "api/reply/format.h"
#include "api/request/answer_form.h"
#include "api/request/fields.h"
#include "base/error.h"
#include "base/hash.h"
#include "grammar/answer.h"
#include "http/message.h"

namespace estafet::api {
namespace {

// In the units of formatting_work.
constexpr size_t kMostWorkOnTheLoop = 512;
constexpr size_t kMostWorkOfASmallJob = 32768;

Request engine_request(const GenerationRequest& request, int prompt) {
  Request result{.prompt = request.prompts[prompt].tokens,
                 .images = request.prompts[prompt].images,
                 .choices = request.choices_per_prompt,
                 .max_tokens = request.prompts[prompt].max_tokens,
                 .stop_tokens = request.stop.tokens,
                 .sampling = request.sampling,
                 .prompt_logprobs = request.prompt_scores,
                 .priority = request.priority,
                 .cache_salt = request.cache_salt,
                 .adapter = request.adapter,
                 .rank = request.rank,
                 .fetch = request.transfer.fetch(prompt),
                 .offer = request.transfer.offer(prompt),
                 .tier_caps = request.transfer.tier_caps()};
  if (request.resumed.empty()) return result;
  bool all_begun = true;
  for (const auto& tokens : std::span(request.resumed).subspan(prompt * result.choices, result.choices)) {
    result.resumed_output.push_back(tokens.value_or(std::vector<TokenId>()));
    all_begun = all_begun && tokens.has_value();
  }
  if (all_begun) result.prompt_logprobs.reset();
  return result;
}

}  // namespace

Generation::Generation(GenerationContext& context, Intake&& intake, http::ReplyPtr reply)
    : context_(context),
      dialect_(intake.dialect),
      request_(std::move(intake.request)),
      choices_(std::move(intake.choices)),
      matchers_(std::move(intake.matchers)),
      reply_(std::move(reply)),
      open_prompts_(count_of(request_->prompts)) {}

void Generation::start() {
  context_.running.insert(shared_from_this());
  record_->id = request_->id;
  record_->model = request_->model->name();
  record_->settings = {.max_tokens = request_->prompts.front().max_tokens,
                       .choices = request_->choices_per_prompt,
                       .temperature = request_->sampling.temperature,
                       .top_p = request_->sampling.top_p};
  reply_->on_client_gone([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->cancel();
  });
  try {
    hold(repeated_prompt_entries(*request_));
  } catch (const std::exception& error) {
    fail_with(error);
  }
  submit_more();
}

// A large batch goes in over several turns of the loop, so that other clients are served in between.
void Generation::submit_more() {
  constexpr size_t kWorkOfAPrompt = 2048;  // as if it had so many more tokens
  constexpr size_t kMostWorkInATurn = size_t{1} << 17U;
  try {
    for (size_t work = 0; !retired_ && runs_.size() < request_->prompts.size();) {
      if (work >= kMostWorkInATurn) {
        return context_.loop.post([weak = weak_from_this()] {
          if (const auto self = weak.lock()) self->submit_more();
        });
      }
      work += kWorkOfAPrompt + request_->prompts[runs_.size()].tokens.size();
      submit(count_of(runs_));
    }
  } catch (const std::exception& error) {
    fail_with(error);
  }
}

void Generation::cancel() {
  if (retired_) return;
  record_work();
  for (const PromptRun& run : runs_) context_.engine.abort(run.id);
  request_->transfer.decline(context_.engine, count_of(request_->prompts), count_of(runs_));
  retire();
}

void Generation::submit(int prompt) {
  Request request = engine_request(*request_, prompt);
  if (!request_->seeded) {
    request.sampling.seed = mix64(request_->spare_seed ? *request_->spare_seed + prompt : context_.seed_counter++);
  }
  if (!matchers_.empty()) {
    const auto own = std::span(matchers_).subspan(prompt * request.choices, request.choices);
    request.constraints.assign(own.begin(), own.end());
  }
  auto progress = std::make_shared<RequestProgress>();
  request.progress = progress;
  const RequestId id = context_.engine.submit(std::move(request), sink_for(prompt));
  runs_.push_back({.id = id, .open_choices = request_->choices_per_prompt, .progress = std::move(progress)});
}

OutputSink Generation::sink_for(int prompt) {
  return [&loop = context_.loop, inbox = inbox_, weak = weak_from_this(), prompt](Output output) {
    const std::scoped_lock lock(inbox->mutex);
    inbox->outputs.emplace_back(prompt, std::move(output));
    if (inbox->outputs.size() > 1) return;
    loop.post([weak] {
      if (const auto self = weak.lock()) self->read_inbox();
    });
  };
}

void Generation::read_inbox() {
  std::vector<std::pair<int, Output>> outputs;
  {
    const std::scoped_lock lock(inbox_->mutex);
    outputs.swap(inbox_->outputs);
  }
  if (retired_) return;
  try {
    for (auto& [prompt, output] : outputs) apply(prompt, std::move(output));
    flush();
  } catch (const std::exception& error) {
    fail_with(error);
  }
}

void Generation::apply(int prompt, Output output) {
  if (output.finish == FinishReason::kError) throw Error(output.error.value());
  PromptRun& run = runs_[prompt];
  run.cached_tokens = output.cached_tokens;
  if (!output.prompt_scores.empty()) {
    run.scores = std::make_shared<const std::vector<TokenScore>>(std::move(output.prompt_scores));
  }
  if (output.ticket && (!ticket_ || prompt == 0)) {
    ticket_ = std::move(output.ticket);
    // Several prompts may be on several data-parallel ranks, and only the instance's own address leads to all.
    const auto instance =
        request_->prompts.size() > 1 && request_->transfer.is_prefill() ? context_.engine.address() : std::nullopt;
    if (instance) {
      ticket_ = {instance->holder, instance->engine_id, instance->incarnation, ticket_->lease, ticket_->tokens};
    }
  }

  const int index = (prompt * request_->choices_per_prompt) + output.choice;
  // A matcher that gives up ends its choice, which must not look like a complete document.
  if (!matchers_.empty() && output.sample) {
    if (const std::string failure = matchers_[index]->failure(); !failure.empty()) {
      refuse_grammar(request_->grammar->path(), failure);
    }
  }
  Choice& choice = choices_[index];
  const bool has_new_token = output.sample && !choice.finished();
  if (has_new_token && !request_->reply.stream) hold(entries_per_token(*request_));
  if (has_new_token) choice.push(*std::move(output.sample));

  const bool ends = output.finish != FinishReason::kNone;
  if (ends) {
    choice.finish(output.finish);
    end_choice(prompt, output.rank);
  } else if (choice.finished()) {
    context_.engine.stop_choice(run.id, output.choice);
  }

  // A choice's last token is held until the engine has finished the choice, since that output may bring the ticket.
  if (ends || (request_->reply.stream && has_new_token && !choice.finished())) {
    unsent_.push_back(choice.take());
    if (unsent_.back().opens) unsent_.back().prompt_scores = run.scores;
  }
}

void Generation::end_choice(int prompt, int rank) {
  if (--runs_[prompt].open_choices > 0) return;
  --open_prompts_;
  const int count = request_->choices_per_prompt;
  int longest = 0;
  for (const Choice& choice : std::span(choices_).subspan(prompt * count, count)) {
    longest = std::max(longest, choice.generated());
  }
  context_.metrics.on_prompt_finished(rank, count, longest);
}

ReplySummary Generation::summarize() const {
  ReplySummary summary{.ticket = ticket_};
  int64_t cached_tokens = 0;
  for (int prompt = 0; prompt < count_of(runs_); ++prompt) {
    const int tokens = count_of(request_->prompts[prompt].tokens);
    summary.usage.prompt_tokens += tokens;
    cached_tokens += std::min(runs_[prompt].cached_tokens, tokens);
  }
  int64_t reasoning_tokens = 0;
  for (const Choice& choice : choices_) {
    summary.usage.completion_tokens += choice.generated();
    reasoning_tokens += choice.reasoning_tokens();
  }
  if (request_->syntax.reasoning_format != nullptr) summary.usage.reasoning_tokens = reasoning_tokens;
  if (request_->model->options.prompt_tokens_details) summary.usage.cached_tokens = cached_tokens;
  return summary;
}

// The times are the first prompt's. The time by which other prompts outlast it counts as decoding.
void Generation::record_work() {
  using enum RequestProgress::Stage;
  http::Work& work = record_->work.emplace();
  work.phases.read = started_ - record_->start;
  for (const Prompt& prompt : request_->prompts) work.tokens.prompt += count_of(prompt.tokens);
  for (const Choice& choice : choices_) work.tokens.output += choice.generated();
  for (const PromptRun& run : runs_) {
    const RequestProgress::Reuse reuse = run.progress->reuse();
    work.tokens.cached += reuse.cached;
    work.tokens.transferred += reuse.transferred;
  }
  if (runs_.empty()) return;
  const RequestProgress& first = *runs_.front().progress;
  const Time now = Clock::now();
  work.phases.queue = first.time_in(kQueue, now);
  work.phases.transfer = first.time_in(kTransfer, now);
  work.phases.prefill = first.time_in(kPrefill, now);
  work.phases.decode = first.time_in(kDecode, now);
}

// When all replies together are too large, the largest fails, so that it cannot crowd out the small ones.
void Generation::hold(int64_t entries) {
  held_entries_ += entries;
  context_.held_entries += entries;
  if (held_entries_ > kMaxReplyEntries) refuse_reply_size("max_tokens", held_entries_);
  while (context_.held_entries > kMaxEntriesOfAllReplies) {
    const std::shared_ptr<Generation> largest =
        *std::ranges::max_element(context_.running, {}, [](const auto& other) { return other->held_entries_; });
    const char* reason = "too many large replies are being held; stream this one, or retry later";
    if (largest->held_entries_ == held_entries_) fail(ErrorKind::kOverloaded, "{}", reason);
    largest->fail_with(Error(ErrorKind::kOverloaded, reason));
  }
}

void Generation::flush() {
  const bool last = open_prompts_ == 0;
  if (retired_ || formatting_ || unsent_.empty() || !(last || request_->reply.stream)) return;

  const size_t work = formatting_work(*request_, unsent_);
  auto format = [&dialect = dialect_, request = request_, pending = std::exchange(unsent_, {}),
                 summary = last ? std::optional(summarize()) : std::nullopt]() mutable {
    std::vector<ChoiceDelta> deltas = std::move(pending);  // freed on this thread, not on the loop
    if (request->reply.stream) return format_events(dialect, *request, deltas, summary);
    std::ranges::sort(deltas, {}, &ChoiceDelta::index);
    return format_whole_reply(dialect, *request, deltas, *summary);
  };
  if (work <= kMostWorkOnTheLoop) {
    send(format(), last);
    return;
  }

  formatting_ = true;
  const auto text = std::make_shared<std::string>();
  context_.background.run(
      work > kMostWorkOfASmallJob ? Background::Kind::kLarge : Background::Kind::kSmall,
      [text, format = std::move(format)]() mutable { *text = format(); },
      [self = shared_from_this(), text, last](const std::exception* error) {
        self->formatting_ = false;
        if (error != nullptr) {
          self->fail_with(*error);
        } else {
          self->send(std::move(*text), last);
          self->read_inbox();
        }
      });
}

void Generation::send(std::string text, bool last) {
  if (retired_ || !reply_->is_open()) {
    cancel();
    return;
  }
  if (last || !reply_->is_streaming()) record_work();
  if (request_->reply.stream) {
    if (!reply_->is_streaming()) reply_->begin_events();
    reply_->write(text);
    if (last) reply_->end();
  } else {
    reply_->send({.body = std::move(text)});
  }
  if (last) retire();
}

void Generation::fail_with(const std::exception& error) {
  if (retired_) return;
  cancel();
  if (reply_->is_streaming()) {
    record_->stream_error = http::error_response(error).status;
    reply_->write(format_error_events(error));
    reply_->end();
  } else {
    reply_->send(http::error_response(error));
  }
}

void Generation::retire() {
  retired_ = true;
  context_.held_entries -= std::exchange(held_entries_, 0);
  context_.running.erase(shared_from_this());
}

}  // namespace estafet::api
