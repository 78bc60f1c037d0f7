#include "cli/flags/flag_help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/strings.h"
#include "cli/flags/text_parsing.h"

namespace estafet {
namespace {

constexpr size_t kHelpWidth = 100;
// A command with no more flags than this lists them in its own order.
constexpr size_t kMostUngroupedFlags = 20;

struct HelpGroup {
  std::string_view title;
  // Shell patterns for names, with spaces between them. A flag is shown at the first that fits it.
  std::string_view patterns;
};

constexpr auto kHelpGroups = std::to_array<HelpGroup>({
    {"Common flags",
     "model input-file output-file workloads instance instances prefill decode host port api-key served-model-name "
     "device max-model-len quantization gpu-memory-utilization tensor-parallel-size threads config"},
    {"Routing",
     "models *-instances *-device *-target-ms handover-* kv-transfer-mode split-threshold health-* failover-timeout "
     "max-retries "
     "discovery-* instance-* allow-remote-admin"},
    {"The model",
     "revision download-dir hf-* rope-* dtype load-format tokenizer* skip-tokenizer-init enforce-eager cpu-offload-gb"},
    {"Chat, tools and sampling",
     "*chat-template* trust-request-control-tokens *tool* reasoning-* structured-* guided-* *generation-config seed "
     "max-logprobs"},
    {"Embeddings and reranking", "runner convert task *pooler*"},
    {"Adapters", "*lora*"},
    {"Images", "language-model-only mm-* *-mm-* *media* *image*"},
    {"The cache", "kv-cache-* device-memory-utilization *block* *prefix* mamba-*"},
    {"Scheduling and speculation", "max-num-* max-inflight long-prefill-* spec*"},
    {"Splits and tiers", "kv-*"},
    {"Several ranks and hosts", "*parallel* nnodes node-rank master-* headless all2all-* distributed-*"},
    {"Logs and traces", "*log* *trace*"},
    {"HTTP and security", "uds root-path *ssl* allow* shutdown-timeout *-headers *-endpoint *-docs"},
    {"Replies", "*-details *-usage return-*"},
    {"Other flags", "*"},
});

std::string wrap(std::string_view text, size_t indent) {
  std::string lines;
  const size_t room = kHelpWidth - indent;
  while (!text.empty()) {
    const size_t end = text.size() <= room ? text.size() : std::min(text.rfind(' ', room), text.size());
    lines += fmt::format("{:{}}{}\n", "", indent, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string describe_flag(const Flag& flag) {
  constexpr std::array kPlaceholders{"", " TEXT", " N", " SIZE", " NUMBER", " TEXT...", " JSON"};
  std::string heading = "  --" + flag.name;
  if (!flag.short_name.empty()) heading += ", -" + flag.short_name;
  if (flag.kind == FlagKind::kSwitch && flag.default_value == "true") heading += ", --no-" + flag.name;
  std::string text = flag.help;
  if (flag.support == FlagSupport::kIgnored) text.insert(0, "No effect: ");
  if (flag.support == FlagSupport::kRefused) text.insert(0, "Not supported: ");
  if (!flag.default_value.empty()) text += " (default: " + flag.default_value + ")";
  const std::string choices = fmt::format(" {}", fmt::join(flag.choices, "|"));
  const bool choices_fit = !flag.choices.empty() && heading.size() + choices.size() <= kHelpWidth;
  heading += choices_fit ? choices : kPlaceholders.at(static_cast<size_t>(flag.kind));
  if (!choices_fit && !flag.choices.empty()) text += fmt::format(". One of {}", fmt::join(flag.choices, ", "));
  return heading + "\n" + wrap(text, 6);
}

FlagTable flags_with(const FlagTable& table, FlagSupport support) {
  FlagTable chosen;
  std::ranges::copy_if(table, std::back_inserter(chosen), [&](const Flag& flag) { return flag.support == support; });
  return chosen;
}

std::vector<std::pair<std::string_view, FlagTable>> in_groups(FlagTable flags) {
  if (flags.size() <= kMostUngroupedFlags) return {{"Flags", std::move(flags)}};
  std::vector<std::pair<std::string_view, FlagTable>> groups;
  for (const HelpGroup& group : kHelpGroups) {
    FlagTable& members = groups.emplace_back(group.title, FlagTable()).second;
    for (const std::string& pattern : split(group.patterns, ' ')) {
      const auto fits = [&](const Flag& flag) { return fnmatch(pattern.c_str(), flag.name.c_str(), 0) == 0; };
      std::ranges::copy_if(flags, std::back_inserter(members), fits);
      std::erase_if(flags, fits);
    }
  }
  return groups;
}

// The flags whose name has `word`, or all of them if the title has it.
std::string describe_group(std::string_view title, const FlagTable& flags, const std::string& word) {
  const bool whole = to_lower_case(title).find(word) != std::string::npos;
  std::string text;
  for (const Flag& flag : flags) {
    if (whole || flag.name.find(word) != std::string::npos) text += describe_flag(flag);
  }
  return text.empty() ? text : fmt::format("\n{}:\n{}", title, text);
}

}  // namespace

std::string help_text(const Command& command, std::string_view topic) {
  std::string word = topic == "all" ? "" : to_lower_case(topic);
  std::ranges::replace(word, '_', '-');
  word.erase(0, word.find_first_not_of('-'));

  std::string text;
  for (const auto& [title, flags] : in_groups(flags_with(command.flags, FlagSupport::kWorks))) {
    text += describe_group(title, flags, word);
  }
  const FlagTable ignored = flags_with(command.flags, FlagSupport::kIgnored);
  const FlagTable refused = flags_with(command.flags, FlagSupport::kRefused);
  if (!topic.empty()) {
    text += describe_group("Ignored, with a notice", ignored, word);
    text += describe_group("Refused, unless left at the default", refused, word);
    if (text.empty()) text = fmt::format("\nNo flag has '{}' in its name.\n", word);
  } else if (!ignored.empty() || !refused.empty()) {
    text +=
        "\n" + wrap(fmt::format("Of vLLM's other flags, {} are ignored with a notice and {} are refused. --help=all "
                                "gives the reason for each, and --help=WORD shows the flags that have the word.",
                                ignored.size(), refused.size()),
                    0);
  }
  return fmt::format("Usage: {}\n\n{}{}", command.usage, wrap(command.summary, 0), text);
}

}  // namespace estafet
