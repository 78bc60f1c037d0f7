#include "cli/flags/flags.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <utility>

#include "base/json.h"
#include "base/scratch_tree.h"
#include "cli/error_text.h"
#include "cli/settings/serve_flags.h"

namespace estafet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Words = std::vector<std::string>;

Flags parse_serve(const Words& words) {
  return *parse_flags({.usage = "serve MODEL", .flags = serve_flags(), .positional = "model"}, words);
}

std::string complaint_about(const Words& words) {
  return error_text([&] { parse_serve(words); });
}

TEST(FlagsTest, SpellingsAreEquivalent) {
  for (const Words& words : {Words{"m", "--max-num-seqs", "7"}, Words{"--max_num_seqs=7", "m"},
                             Words{"--max-num-seqs", "1", "--model", "m", "--max_num-seqs", "7"},
                             Words{"--model=earlier", "m", "--max-num-seqs=+7", "-tp", "1", "-pp=1"}}) {
    const Flags flags = parse_serve(words);
    EXPECT_EQ(flags.text("model"), "m");
    EXPECT_EQ(flags.integer("max-num-seqs"), 7);
  }
  EXPECT_EQ(parse_serve({"--chat_template=a_b=c.d"}).text("chat-template"), "a_b=c.d");
  EXPECT_EQ(parse_serve({"-O3"}).text("optimization-level"), "3");
}

TEST(FlagsTest, DefaultsAreNotGiven) {
  const Flags flags = parse_serve({});
  EXPECT_EQ(flags.integer("port"), 8000);
  EXPECT_FALSE(flags.given("port"));
  for (const Flag& flag : flags.table()) EXPECT_EQ(flags.text(flag.name), flag.default_value);
}

TEST(FlagsTest, Switches) {
  EXPECT_TRUE(parse_serve({}).on("enable-prefix-caching"));
  EXPECT_FALSE(parse_serve({"--no_enable_prefix_caching"}).on("enable-prefix-caching"));
  EXPECT_FALSE(parse_serve({"--enable-prefix-caching=False"}).on("enable-prefix-caching"));
  EXPECT_TRUE(parse_serve({"--skip-tokenizer-init", "m"}).on("skip-tokenizer-init"));
}

TEST(FlagsTest, Sizes) {
  const std::map<std::string, int64_t> sizes{{"1k", 1000},        {"1K", 1024},    {"2.3k", 2300},
                                             {"8_192", 8192},     {"2m", 2000000}, {"1.5G", 1610612736},
                                             {"4g", 4000000000LL}};
  for (const auto& [text, size] : sizes) {
    EXPECT_EQ(parse_serve({"--kv-cache-memory-bytes", text}).size("kv-cache-memory-bytes"), size) << text;
  }
  EXPECT_EQ(parse_serve({"--max-model-len", "-1"}).integer("max-model-len"), -1);
  EXPECT_EQ(parse_serve({"--max-model-len", "auto"}).integer("max-model-len"), -1);
}

TEST(FlagsTest, ListsTakeSeveralValuesAndRepeat) {
  const Flags flags = parse_serve({"--served-model-name", "a", "b", "--served-model-name=c", "m"});
  EXPECT_THAT(flags.list("served-model-name"), ElementsAre("a", "b", "c"));
  EXPECT_EQ(flags.text("model"), "m");
}

TEST(FlagsTest, DottedKeysEditTheObject) {
  const Flags flags =
      parse_serve({"--hf_overrides.a_b.c", "1", "--hf-overrides", R"({"kept": [0], "a_b": {"d": true}})",
                   "--hf-overrides.kept+", "x,y", "--hf-overrides.e=word"});
  EXPECT_EQ(flags.text("hf-overrides"), R"({"kept":[0,"x","y"],"a_b":{"d":true,"c":1},"e":"word"})");
}

TEST(FlagsTest, MistakesAreNamed) {
  const std::vector<std::pair<Words, std::string>> mistakes{
      {{"--max-modle-len", "1"}, "unknown flag --max-modle-len; did you mean --max-model-len?"},
      {{"--tensor-parallel", "1"}, "did you mean --tensor-parallel-size?"},
      {{"--tp", "1"}, "did you mean -tp?"},
      {{"--no-enable-prefix-cache"}, "did you mean --no-enable-prefix-caching?"},
      {{"--zzzzzzzz"}, "--help lists the flags"},
      {{"--port"}, "--port needs a value"},
      {{"--port", "--host", "h"}, "--port needs a value"},
      {{"--port", "80a"}, "--port takes a whole number, not '80a'"},
      {{"--port", "65536"}, "--port must be between 0 and 65535"},
      {{"--no-port=1"}, "--port takes a value"},
      {{"--port.a", "1"}, "no dotted key"},
      {{"--max-model-len", "1.024"}, "--max-model-len takes"},
      {{"--kv-cache-memory-bytes", "1e30G"}, "--kv-cache-memory-bytes takes"},
      {{"--gpu-memory-utilization", "nan"}, "--gpu-memory-utilization takes a number"},
      {{"--dtype", "bflaot16"}, "did you mean bfloat16?"},
      {{"--hf-overrides", "{"}, "--hf-overrides is not valid JSON"},
      {{"--hf-overrides", "[]"}, "--hf-overrides takes a JSON object"},
      {{"--hf-overrides.a", "1", "--hf-overrides.a.b", "1"}, "not an object"},
      {{"--hf-overrides.a", "1", "--hf-overrides.a+", "1"}, "not a list"},
      {{"--hf-overrides..a", "1"}, "none of them empty"},
      {{"m", "n"}, "unexpected argument 'n'"},
      {{"-dcp", "2"}, "--decode-context-parallel-size 2 is not supported"},
      {{"--calculate-kv-scales"}, "--calculate-kv-scales is not supported"},
  };
  for (const auto& [words, message] : mistakes) EXPECT_THAT(complaint_about(words), HasSubstr(message));
}

TEST(FlagsTest, SecretsStayOutOfMessages) {
  EXPECT_THAT(complaint_about({"--hf-token", "hunter2"}), AllOf(HasSubstr("--hf-token"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(complaint_about({"--kv-transfer-config", R"({"shared_secret": "hunter2})"}),
              AllOf(HasSubstr("not valid JSON"), Not(HasSubstr("hunter2"))));
}

TEST(FlagsTest, ArgumentsParseBackToTheSameValues) {
  const Flags flags = parse_serve({"m", "--served-model-name", "a b", "--served-model-name=--c", "--max-model-len",
                                   "auto", "--no-enable-prefix-caching", "--hf-overrides.a", "\"1\"",
                                   "--chat-template=", "--gpu-memory-utilization", "0.125"});
  const Flags again = parse_serve(flags.to_arguments(serve_flags()));
  for (const Flag& flag : serve_flags()) {
    EXPECT_EQ(again.given(flag.name), flags.given(flag.name)) << flag.name;
    EXPECT_EQ(again.list(flag.name), flags.list(flag.name)) << flag.name;
  }
}

TEST(FlagsTest, RandomArgumentsParseOrThrowError) {
  const Words pieces{"-", "--", "no-", "=", ".",  "+",    "port", "hf-overrides",
                     "1", "K",  "{",   "}", "\"", "\xff", "_",    "a"};
  const Command command{.flags = {{"port", FlagKind::kSize}, {"hf-overrides", FlagKind::kJson}}, .positional = "port"};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    Words words(1 + random() % 3);
    for (std::string& word : words) {
      if (random() % 2 == 0) word = "--" + command.flags[random() % 2].name;
      for (auto count = random() % 5; count > 0; --count) word += pieces[random() % pieces.size()];
    }
    ASSERT_NO_THROW(error_text([&] { parse_flags(command, words); })) << testing::PrintToString(words);
  }
}

TEST(ConfigFileTest, TheCommandLineWins) {
  const ScratchTree tree;
  const std::string path = tree.write("serve.yaml",
                                      "\xef\xbb\xbf---\r\nmodel: from-file\r\nport: 1\r\nmax_model_len: 2K\r\n"
                                      "served-model-name: [a, b]\r\nenable-prefix-caching: false\r\nseed:\r\n"
                                      "hf-overrides:\r\n  a: 1\r\n  b: '2'\r\n  c: [true, 0.5, null]\r\n");
  const Flags alone = parse_serve({"--config", path});
  EXPECT_EQ(alone.text("model"), "from-file");
  EXPECT_EQ(alone.integer("max-model-len"), 2048);
  EXPECT_THAT(alone.list("served-model-name"), ElementsAre("a", "b"));
  EXPECT_FALSE(alone.on("enable-prefix-caching"));
  EXPECT_FALSE(alone.given("seed"));

  const Flags both = parse_serve({"m", "--port=2", "--served-model-name=c", "--hf-overrides.a=3", "--config", path});
  EXPECT_EQ(both.text("model"), "m");
  EXPECT_EQ(both.integer("port"), 2);
  EXPECT_THAT(both.list("served-model-name"), ElementsAre("c"));
  EXPECT_EQ(both.text("hf-overrides"), R"({"a":3,"b":"2","c":[true,0.5,null]})");
}

TEST(ConfigFileTest, MistakesNameTheLine) {
  std::string bomb = "hf-overrides:\n  k0: &k0 [1, 1, 1, 1]\n";
  for (int level = 1; level < 20; ++level) {
    bomb += fmt::format("  k{0}: &k{0} [*k{1}, *k{1}, *k{1}, *k{1}]\n", level, level - 1);
  }
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"port: 1\nprot: 2\n", "line 2: unknown flag --prot; did you mean --port?"},
      {"port: many\n", "line 1: --port takes a whole number"},
      {"port: [1, 2]\n", "line 1: --port takes one value"},
      {"config: other.yaml\n", "cannot name another"},
      {"port=1\n", "`flag: value`"},
      {"port: 1\n---\nport: 2\n", "second document"},
      {"port: [1\n", "bad.yaml, line"},
      {"hf-overrides: &loop {a: *loop}\n", "too deeply nested"},
      {bomb, "too large"},
      {"port: " + std::string(5000, '['), "bad.yaml, line"},
  };
  const ScratchTree tree;
  for (const auto& [text, message] : mistakes) {
    EXPECT_THAT(complaint_about({"--config", tree.write("bad.yaml", text)}), HasSubstr(message));
  }
}

}  // namespace
}  // namespace estafet
