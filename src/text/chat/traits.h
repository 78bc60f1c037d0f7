#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace estafet {

// What became of some text in a trial.
enum class TrialOutcome : uint8_t { kShown, kDropped, kFailed };

// What a chat template can take, as found by rendering trial chats. The defaults leave a chat as it is.
struct TemplateTraits {
  struct ContentForms {
    bool text = true;
    bool parts = true;
  };

  // Where a system or a developer message may stand.
  struct Places {
    TrialOutcome first = TrialOutcome::kShown;
    bool after_another = true;
    bool late = true;
  };

  std::map<std::string, ContentForms, std::less<>>
      forms;  // by role, and the user's for any other; empty if trials failed
  Places system;
  Places developer;
  bool repeats_roles = true;  // two messages of the user may follow each other

  bool shows_tools = true;
  bool shows_calls = true;
  bool shows_results = true;
  bool needs_arguments_as_text = false;
  bool needs_short_call_ids = false;
  std::string example_call;  // in the template's own form, if it shows calls but no tools

  std::string printed;  // by all the trials

  ContentForms forms_of(std::string_view role) const;
};

// The length of a call's id that Mistral's templates insist on.
inline constexpr size_t kShortCallIdLength = 9;

// Renders messages, with tools unless they are null. Throws Error.
using RenderTrial = std::function<std::string(const Json& messages, const Json* tools, bool add_generation_prompt)>;

// Requests with tools and those without get traits of their own: some templates need tools, and some render the
// messages differently with them.
TemplateTraits find_template_traits(const RenderTrial& render, std::string_view source, bool with_tools);

}  // namespace estafet
