#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/marked_text.h"

namespace estafet {

namespace jinja {
struct Program;
}

class Tokenizer;
struct ChatTemplateFiles;
struct TemplateTraits;

struct ChatRenderOptions {
  // The request's array of tools. Null, or JSON's null, if it has none.
  const Json* tools = nullptr;
  bool add_generation_prompt = true;
  // Ends the prompt inside the last message. Refused together with add_generation_prompt.
  bool continue_final_message = false;
  // An object of further variables (chat_template_kwargs, documents), or null. They override special tokens.
  const Json* kwargs = nullptr;
  // The same from the server, which `kwargs` override. Their strings are trusted.
  const Json* default_kwargs = nullptr;
  // Jinja text from the request, used in place of the model's template. Never read as a path.
  std::optional<std::string_view> request_template;
};

// A model's chat template and the special tokens that it may print. Cheap to copy.
class ChatTemplate {
 public:
  // No template and no special tokens.
  ChatTemplate() = default;

  // Reads chat_template.jinja, or else chat_template.json or tokenizer_config.json; any of them may be missing.
  // `replacement` is the value of --chat-template: a file, literal Jinja or the name of one of the model's templates.
  // Throws an Error for a damaged file or a bad replacement. A template of the model's own that does not parse is
  // logged, and refused by render(), so that the model still serves completions.
  static ChatTemplate load(const std::filesystem::path& model_folder, const std::string& replacement = {});
  static ChatTemplate parse(ChatTemplateFiles files, const std::string& replacement);

  bool has_template() const { return !templates_.empty(); }

  // The text of a special token such as "bos_token", or empty. Known even when there is no template.
  std::string special_token(const std::string& name) const;
  std::string eos_token() const { return special_token("eos_token"); }

  // The default template's text, or that of the one for requests with tools. Empty if there is none.
  std::string source(bool for_tools = false) const;

  // The sources, and what they printed in the trials. Every marker that the templates use should be in it.
  std::string known_text() const;

  // The prompt for `messages`, an array of objects, which are first fitted to the template. Thread-safe. Every failure
  // is the request's: an Error of kind kInvalid (no template at all, raise_exception, a template error with its line)
  // or kTooLarge (past a limit).
  MarkedText render_marked(const Json& messages, const ChatRenderOptions& options = {}) const;
  std::string render(const Json& messages, const ChatRenderOptions& options = {}) const {
    return render_marked(messages, options).text;
  }

 private:
  struct Entry {
    std::string source;
    // Null if the source does not parse, and then `problem` says why.
    std::shared_ptr<const jinja::Program> parsed;
    std::string problem;
    // For requests without tools, and with them.
    std::shared_ptr<const TemplateTraits> plain_traits;
    std::shared_ptr<const TemplateTraits> tool_traits;
  };

  void prepare(Entry& entry, std::string_view origin) const;
  std::shared_ptr<const TemplateTraits> try_out(const Entry& entry, bool with_tools,
                                                ChatRenderOptions options = {}) const;
  // Null if the request brings a template of its own.
  const Entry* select(const ChatRenderOptions& options) const;
  MarkedText run(const jinja::Program& program, const Json& messages, const ChatRenderOptions& options,
                 std::vector<std::string_view> trusted) const;

  std::map<std::string, Entry, std::less<>> templates_;
  std::map<std::string, std::string> special_tokens_;
  bool sorts_tools_ = false;
};

// By id, the added tokens that give a prompt its structure. Those that are only short for common text, such as runs of
// spaces or HTML tags, are not among them.
std::vector<bool> find_control_tokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template);

}  // namespace estafet
