#include "net/link/handshake.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace estafet::net {
namespace {

static_assert(std::endian::native == std::endian::little, "integers travel as they lie in memory");

// A record is the magic, this, and a body. The magic and the version stay where they are in every version.
struct RecordHead {
  enum class Kind : uint16_t { kGreeting, kProof, kAddress, kRefusal };

  uint32_t version = 0;
  Kind kind = Kind::kGreeting;
  uint16_t body_bytes = 0;
};

constexpr std::string_view kMagic = "ESTAFET\n";
constexpr size_t kBodyOffset = kMagic.size() + sizeof(RecordHead);
constexpr size_t kDigestBytes = sizeof(Sha256);
constexpr size_t kMaxReasonBytes = 200;
// A greeting is a digit for each of these, a digest of the shared-memory domain, and a nonce.
enum GreetingDigit : uint8_t { kHasSecret, kHasSharedMemory, kHasRdma, kGreetingDigits };
constexpr size_t kNonceDigits = 32;
constexpr size_t kGreetingBytes = kGreetingDigits + kDigestBytes + kNonceDigits;

std::string make_record(uint32_t version, RecordHead::Kind kind, std::string_view body) {
  if (body.size() > UINT16_MAX) fail(ErrorKind::kTooLarge, "UCX's address is too long: set UCX_NET_DEVICES");
  const RecordHead head{version, kind, static_cast<uint16_t>(body.size())};
  return std::string(kMagic).append(reinterpret_cast<const char*>(&head), sizeof head).append(body);
}

std::string digest_bytes(const Sha256& digest) { return {digest.begin(), digest.end()}; }

[[noreturn]] void fail_as_malformed() { fail(ErrorKind::kUnavailable, "the peer's handshake is malformed"); }

}  // namespace

Handshake::Handshake(Role role, Credentials credentials) : role_(role), credentials_(std::move(credentials)) {
  const std::string& domain = credentials_.shared_memory_domain;
  greeting_ = fmt::format("{:d}{:d}{:d}", !credentials_.secret.empty(), !domain.empty(), credentials_.has_rdma) +
              digest_bytes(sha256(domain)) + random_hex(kNonceDigits);
  output_ = make_record(credentials_.wire_version, RecordHead::Kind::kGreeting, greeting_);
}

void Handshake::receive(std::string_view bytes) {
  input_ += bytes;
  while (!hands_over_socket()) {
    if (!kMagic.starts_with(std::string_view(input_).substr(0, kMagic.size()))) {
      fail(ErrorKind::kUnavailable, "the peer does not speak the protocol of Estafet's side channel");
    }
    if (input_.size() < kBodyOffset) return;
    RecordHead head;
    std::memcpy(&head, &input_[kMagic.size()], sizeof head);
    if (head.version != credentials_.wire_version) {
      fail(ErrorKind::kUnavailable, "the peer speaks wire protocol {} and this instance {}: upgrade the older one",
           head.version, credentials_.wire_version);
    }
    if (input_.size() < kBodyOffset + head.body_bytes) return;
    const std::string body = input_.substr(kBodyOffset, head.body_bytes);
    input_.erase(0, kBodyOffset + head.body_bytes);
    if (head.kind == RecordHead::Kind::kRefusal) {
      fail(ErrorKind::kUnavailable, "the peer refused: {:?}", body.substr(0, kMaxReasonBytes));
    } else if (head.kind == RecordHead::Kind::kGreeting && !greeted()) {
      on_greeting(body);
    } else if (head.kind == RecordHead::Kind::kProof && greeted() && !peer_proven_) {
      on_proof(body);
    } else if (head.kind == RecordHead::Kind::kAddress && expects_address()) {
      on_address(body);
    } else {
      fail_as_malformed();
    }
  }
}

std::string Handshake::take_output() { return std::exchange(output_, {}); }

std::string Handshake::refusal(std::string_view reason) {
  return make_record(kWireVersion, RecordHead::Kind::kRefusal, reason);
}

bool Handshake::wants_address() const {
  if (hands_over_socket()) return false;
  return !address_given_ && (role_ == Role::kCaller ? peer_proven_ : peer_address_.has_value());
}

void Handshake::give_address(std::string_view address) {
  ESTAFET_CHECK(wants_address());
  output_ += make_record(credentials_.wire_version, RecordHead::Kind::kAddress,
                         sign(role_, with_domain(address)).append(address));
  address_given_ = true;
}

std::string Handshake::take_rest() { return std::exchange(input_, {}); }

std::unique_ptr<Cipher> Handshake::make_cipher() const {
  return credentials_.secret.empty() ? nullptr : std::make_unique<Cipher>(role_, authenticate("cipher" + greetings()));
}

Carrier Handshake::carrier() const {
  const auto both = [this](GreetingDigit digit) { return greeting_[digit] == '1' && peer_greeting_[digit] == '1'; };
  const bool one_domain =
      greeting_.compare(kGreetingDigits, kDigestBytes, peer_greeting_, kGreetingDigits, kDigestBytes) == 0;
  if (both(kHasSharedMemory) && one_domain) return Carrier::kSharedMemory;
  return both(kHasRdma) ? Carrier::kRdma : Carrier::kSocket;
}

uint64_t Handshake::link_key() const {
  const std::string both = greetings();
  return checksum(both.data(), both.size());
}

bool Handshake::expects_address() const {
  return !peer_address_ && (role_ == Role::kCaller ? address_given_ : peer_proven_);
}

void Handshake::on_greeting(std::string_view body) {
  if (body.size() != kGreetingBytes) fail_as_malformed();
  if (body[kHasSecret] != greeting_[kHasSecret]) {
    const bool ours = !credentials_.secret.empty();
    fail(ErrorKind::kUnavailable, "{} has a shared secret and {} has none: give both the same one",
         ours ? "this instance" : "the peer", ours ? "the peer" : "this instance");
  }
  peer_greeting_ = body;
  if (role_ == Role::kCaller) {
    output_ += make_record(credentials_.wire_version, RecordHead::Kind::kProof, sign(role_, {}));
  }
}

void Handshake::on_proof(std::string_view body) {
  if (!is_peer_signature(body, {})) {
    constexpr std::string_view kReason = "the shared secrets differ: give both instances the same one";
    output_ += refusal(kReason);
    fail(ErrorKind::kUnavailable, "{}", kReason);
  }
  peer_proven_ = true;
  if (role_ == Role::kCallee) {
    output_ += make_record(credentials_.wire_version, RecordHead::Kind::kProof, sign(role_, {}));
  }
}

// UCX trusts every byte of an address, so it is signed too.
void Handshake::on_address(std::string_view body) {
  if (body.size() <= kDigestBytes) fail_as_malformed();
  const std::string_view address = body.substr(kDigestBytes);
  if (!is_peer_signature(body.substr(0, kDigestBytes), with_domain(address))) fail_as_malformed();
  peer_address_ = address;
}

// Another host can repeat the domain's digest, but cannot know the domain, so even with no secret it is not taken for
// a neighbour.
std::string Handshake::with_domain(std::string_view address) const {
  return (carrier() == Carrier::kSharedMemory ? credentials_.shared_memory_domain : "") + std::string(address);
}

std::string Handshake::greetings() const {
  return role_ == Role::kCaller ? greeting_ + peer_greeting_ : peer_greeting_ + greeting_;
}

Sha256 Handshake::authenticate(const std::string& text) const {
  const Sha256 key = sha256(credentials_.secret);
  Sha256 code{};
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  ESTAFET_CHECK(HMAC(EVP_sha256(), key.data(), key.size(), bytes, text.size(), code.data(), nullptr) != nullptr);
  return code;
}

// The role keeps a signature from being reflected, and the nonces from being replayed.
std::string Handshake::sign(Role signer, std::string_view content) const {
  return digest_bytes(authenticate((signer == Role::kCaller ? "caller" : "callee") + greetings().append(content)));
}

bool Handshake::is_peer_signature(std::string_view signature, std::string_view content) const {
  const std::string expected = sign(role_ == Role::kCaller ? Role::kCallee : Role::kCaller, content);
  return signature.size() == expected.size() && CRYPTO_memcmp(signature.data(), expected.data(), expected.size()) == 0;
}

}  // namespace estafet::net
