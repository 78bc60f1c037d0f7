#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "base/encodings.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"

namespace estafet {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(TextFile, ReadsTheSameHoweverItWasSaved) {
  const std::string path = testing::TempDir() + "estafet-text-" + std::to_string(getpid());
  for (const std::string& saved :
       {"a\n\xf0\x9f\x98\x80"s, "\xef\xbb\xbf\x61\r\n\xf0\x9f\x98\x80"s, "a\r\xf0\x9f\x98\x80"s,
        "\xff\xfe\x61\0\r\0\n\0\x3d\xd8\0\xde"s, "\xfe\xff\0\x61\0\n\xd8\x3d\xde\0"s}) {
    std::ofstream(path, std::ios::binary) << saved;
    EXPECT_EQ(read_text_file(path), "a\n😀");
  }
  std::filesystem::remove(path);
  EXPECT_THAT([&] { read_text_file(path); }, ThrowsMessage<Error>(HasSubstr(path)));
}

// The expected values are those of Python's bytes.decode(errors="replace").
TEST(Utf8, ReplacesEachInvalidSequenceOnce) {
  EXPECT_EQ(to_valid_utf8("a\xe2\x82z"), "a\ufffdz");
  EXPECT_EQ(to_valid_utf8("\xed\xa0\x80"), "\ufffd\ufffd\ufffd");
  EXPECT_EQ(to_valid_utf8("\xc0\xaf"), "\ufffd\ufffd");
  EXPECT_EQ(to_valid_utf8("é€😀\xf0\x9f"), "é€😀\ufffd");
}

// The pairs are RFC 4648's.
TEST(Base64, ReadsWhatItWritesAndRefusesTheRest) {
  for (const auto& [bytes, text] : {std::pair{""s, ""s}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foobar", "Zm9vYmFy"}}) {
    EXPECT_EQ(to_base64(std::as_bytes(std::span(bytes))), text);
    EXPECT_EQ(from_base64(text), bytes);
    EXPECT_EQ(from_base64(text.substr(0, text.find('='))), bytes);
  }
  for (const char* text : {"Z", "Zg=a", "Zm9v    ", "    Zm9v", "Zm\n9", "Zm9-", "Zm9\xff"}) {
    EXPECT_FALSE(from_base64(text)) << text;
  }
}

// The expected value is that of Python's urllib.parse.unquote.
TEST(PercentDecoding, LeavesWhatIsNoEscape) { EXPECT_EQ(percent_decoded("a%2Fb%2f+%zz%-1%00%4"), "a/b/+%zz%-1\0%4"s); }

TEST(ParseJson, NamesTheLimitThatADocumentPasses) {
  const JsonLimits limits{.max_depth = 2, .max_object_members = 1, .max_values = 4};
  const auto parsing = [&](const char* text) { return [=] { parse_json(text, "the body", limits); }; };
  EXPECT_EQ(parse_json("\xef\xbb\xbf[{\"a\":1}]", "the body", limits)[0]["a"], 1);
  EXPECT_THAT(parsing("[[[]]]"), ThrowsMessage<Error>(HasSubstr("deeper than 2")));
  EXPECT_THAT(parsing(R"({"a":1,"b":2})"), ThrowsMessage<Error>(HasSubstr("more than 1 members")));
  EXPECT_THAT(parsing("[1,2,3,4]"), ThrowsMessage<Error>(HasSubstr("more than 4 values")));
  EXPECT_THAT(parsing("[1,"), ThrowsMessage<Error>(HasSubstr("the body is not valid JSON")));
}

TEST(ParseJson, BuildsWhatTheLibraryDoes) {
  for (const char* text : {"7", R"("é")", "[]", "{}", R"([null, true, -1, 18446744073709551615, 0.5, [[], {}]])",
                           R"({"b": 1, "a": {"b": [2], "": 3, "b": {}}, "b": [4, {"c": 5}], "z": "6"})"}) {
    const Json expected = Json::parse(text);
    EXPECT_EQ(parse_json(text, "the body").dump(), expected.dump());
    std::string bytes;
    Json::to_msgpack(expected, bytes);
    EXPECT_EQ(parse_msgpack(bytes, "the message").dump(), expected.dump());
  }
}

TEST(Log, UsersTextCannotStartALine) {
  testing::internal::CaptureStderr();
  log_error("{}", "one\ntwo {} %s\x1b");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("one\\x0atwo {} %s\\x1b\n"));
}

}  // namespace
}  // namespace estafet
