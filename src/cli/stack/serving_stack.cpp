#include "cli/stack/serving_stack.h"

#include <algorithm>
#include <array>
#include <functional>
#include <system_error>
#include <utility>

#include "api/options.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/flags/environment.h"
#include "cli/settings/event_config.h"
#include "cli/stack/adapter_loading.h"
#include "cli/stack/device.h"
#include "cli/stack/image_loading.h"
#include "cli/stack/model_files.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/sharded_stack.h"
#include "cli/stack/weight_placement.h"
#include "cli/stack/weight_sharing.h"
#include "engine/local_engine.h"
#include "model/loading/adapter_sites.h"
#include "net/interfaces.h"
#include "net/ucx_transport.h"

namespace estafet {
namespace {

bool names_generation_folder(const Flags& flags) {
  return flags.text("generation-config") != "auto" && flags.text("generation-config") != "vllm";
}

GenerationConfig chosen_generation_config(const Flags& flags, const ModelFiles& files, const Json& overrides) {
  const std::string source = flags.text("generation-config");
  if (!names_generation_folder(flags)) {
    return read_generation_config(files.path, files.config, overrides, source == "auto");
  }
  std::error_code unreadable;
  if (!std::filesystem::exists(std::filesystem::path(source) / "generation_config.json", unreadable)) {
    fail(ErrorKind::kNotFound,
         "--generation-config takes auto, vllm or a folder with a generation_config.json, not '{}'", source);
  }
  return read_generation_config(source, files.config, overrides);
}

void note_unread_overrides(const Json& overrides) {
  constexpr auto kRead = std::to_array<std::string_view>({"temperature", "top_k", "top_p", "min_p",
                                                          "repetition_penalty", "presence_penalty", "frequency_penalty",
                                                          "skip_special_tokens", "max_new_tokens", "eos_token_id"});
  for (const auto& [key, value] : overrides.items()) {
    if (std::ranges::count(kRead, key) == 0) {
      log_warning("{} in --override-generation-config has no effect: it is not a default that requests can have", key);
    }
  }
}

SamplingDefaults sampling_defaults_of(const GenerationConfig& generation) {
  SamplingDefaults sampling{.max_tokens = generation.max_new_tokens};
  const auto take = []<typename T>(T& setting, const auto& given) {
    setting = static_cast<T>(given.value_or(setting));
  };
  take(sampling.temperature, generation.temperature);
  take(sampling.top_k, generation.top_k);
  take(sampling.top_p, generation.top_p);
  take(sampling.min_p, generation.min_p);
  take(sampling.repetition_penalty, generation.repetition_penalty);
  take(sampling.presence_penalty, generation.presence_penalty);
  take(sampling.frequency_penalty, generation.frequency_penalty);
  take(sampling.skip_special_tokens, generation.skip_special_tokens);
  return sampling;
}

// Sets the sampling defaults and the end tokens, from the generation config that the flags choose.
void apply_generation_config(const Flags& flags, const ModelFiles& files, const ModelText& text, ApiOptions& api) {
  const Json overrides = flags.json("override-generation-config");
  const GenerationConfig generation = chosen_generation_config(flags, files, overrides);
  note_unread_overrides(overrides);
  api.sampling = sampling_defaults_of(generation);
  const bool overrides_length = overrides.contains("max_new_tokens") && !overrides["max_new_tokens"].is_null();
  if (overrides_length || names_generation_folder(flags)) api.sampling.max_tokens_cap = generation.max_new_tokens;

  api.end_tokens = generation.end_tokens;
  const std::string eos = text.chat_template.eos_token();
  const auto token = text.tokenizer && !eos.empty() ? text.tokenizer->find_token(eos) : std::nullopt;
  if (token && std::ranges::count(api.end_tokens, *token) == 0) api.end_tokens.push_back(*token);
  std::erase_if(api.end_tokens, [&](TokenId id) { return id < 0 || id >= api.vocabulary_size; });
}

// The one rank, in this process.
void load_here(const Flags& flags, const ModelFiles& files, ServeSettings& settings, ServingStack& stack) {
  const ExpertPlacement placement = choose_expert_placement(flags, files, settings);
  check_model_fits(flags, files, settings, placement);
  place_experts(*stack.backend, placement, settings.backend);
  MemoryFacts memory{.available_bytes = device_memory_bytes(settings)};
  fetch_weights(flags);
  const Time start = Clock::now();
  LoadedModel loaded = load_served_model(flags, settings, files, *stack.backend);
  log_load_time(flags, files, start);
  mention_unused_head(flags, loaded);
  stack.model = std::move(loaded.model);
  settings.tower_identity = loaded.tower_identity;
  stack.drafting = load_drafter(flags, settings, *stack.model);
  memory.weight_bytes = backend_bytes(*stack.backend, files.summary.cost, settings) + stack.drafting.bytes -
                        settle_shared_weights(settings);
  memory.weight_bytes += load_adapters(flags, stack.model->adapter_sites()->modules(), settings);
  memory.parts = stack.model->cache_parts();
  log_kernels(*stack.backend, settings.backend, stack.drafting.bytes);
  settle_cache(flags, {memory}, loaded.identity, stack.backend->arithmetic(), settings);
}

std::unique_ptr<Transport> open_side_channel(const Flags& flags, ServeSettings& settings) {
  if (!settings.transfer) return nullptr;
  if (!settings.transfer->host_named && (flags.given("data-parallel-address") || flags.given("master-addr"))) {
    settings.transfer->transport.host = net::address_towards(settings.parallel.head.host).to_string();
  }
  UcxTransportOptions options = settings.transfer->transport;
  options.device_memory = !settings.parallel.has_workers() && moves_kv_directly(settings);
  return make_ucx_transport(options);
}

// A pipeline's first stage never sees the samples that placeholders stand for.
void choose_overlap(const Flags& flags, ServeSettings& settings) {
  const bool wanted = device_capabilities(flags).asynchronous || environment_switch("ESTAFET_OVERLAP_STEPS");
  settings.engine.overlap = wanted && settings.engine.pipeline_stages == 1;
  settings.cache.lookahead = settings.engine.scheduler().lookahead();
}

std::vector<EventOutlet> outlets_of(const ServingStack& stack) {
  std::vector<EventOutlet> outlets;
  outlets.reserve(stack.publishers.size());
  for (const auto& publisher : stack.publishers) {
    outlets.push_back({std::bind_front(&messaging::EventPublisher::publish, publisher.get()), publisher->port(),
                       publisher->replay_port()});
  }
  return outlets;
}

}  // namespace

ServingStack start_serving_stack(const Flags& flags, ServeSettings settings, http::EventLoop& loop) {
  ServingStack stack;
  choose_overlap(flags, settings);
  const bool has_workers = settings.parallel.has_workers();
  check_devices(flags, settings);
  open_weight_store(settings);
  if (!has_workers) {
    if (settings.backend.threads == 0) settings.backend.threads = default_thread_count();
    stack.backend = make_backend(settings);
  }
  std::unique_ptr<Transport> transport = open_side_channel(flags, settings);
  const int replicas = settings.parallel.topology.replicas;
  if (settings.tiers) settings.engine.tiers = open_tiers(*settings.tiers, replicas);
  if (settings.events) stack.publishers = open_event_publishers(*settings.events, replicas);

  note_unused_revisions(flags);
  const ModelFiles files = find_model_files(flags);
  fit_block_size(flags, files.summary.block_multiple, settings);
  stack.block_size = settings.cache.block_size;
  if (files.pooling) return start_pooling_stack(flags, files, std::move(settings), std::move(stack), loop);
  if (flags.given("pooler-config") || flags.given("override-pooler-config")) {
    log_warning("--pooler-config has no effect: the model generates text, unless --runner pooling is given");
  }
  settings.cache.max_model_len = requested_model_length(flags, files.config.context_length);
  settings.api.vocabulary_size = files.summary.vocabulary_size;
  ModelText text = load_model_text(flags, files);
  apply_generation_config(flags, files, text, settings.api);
  check_draft_model(flags, settings, files, text);
  // To refuse a bad adapter before the long download. This reads its headers, and load_adapters() its values.
  with_adapters_fetched(flags);
  std::optional<images::Processor> image_processor = prepare_for_images(flags, files, text, settings);

  LoadedRanks ranks;
  if (has_workers) {
    ranks = load_ranks(flags, files, settings);
    stack.workers = std::move(ranks.workers);
  } else {
    load_here(flags, files, settings, stack);
  }
  settle_images(flags, std::move(image_processor), settings);

  stack.metrics = std::make_unique<Metrics>(MetricsOptions{.model_name = settings.api.served_names.front(),
                                                           .max_model_len = settings.api.max_model_len,
                                                           .block_size = settings.cache.block_size,
                                                           .prefix_caching = settings.engine.prefix_caching,
                                                           .max_adapters = settings.engine.max_adapters,
                                                           .ranks = replicas,
                                                           .event_outlets = outlets_of(stack)});
  stack.engine = has_workers ? start_ranks(std::move(ranks.members), settings, *stack.metrics, std::move(transport))
                             : start_engine(*stack.model, settings.engine, stack.metrics->rank(0), std::move(transport),
                                            stack.drafting.drafter.get());
  stack.api = std::make_unique<Api>(loop, *stack.engine, *stack.metrics, std::move(settings.api),
                                    std::move(text.tokenizer), std::move(text.chat_template));
  return stack;
}

}  // namespace estafet
