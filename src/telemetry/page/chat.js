// The chat.

const PHASES = ["queue", "prefill", "transfer", "decode"];

let conversation = [];
let replyInProgress = null; // its AbortController

// The data of each server-sent event, parsed.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      yield JSON.parse(line.slice("data: ".length));
    }
  }
  throw new Error("The connection ended before the reply did");
}

// Server-Timing's entries by name: milliseconds, or a number of tokens.
function readTiming(response) {
  const entries = (response.headers.get("Server-Timing") ?? "").matchAll(/(\w+);(?:dur|desc)=([\d.]+)/g);
  return Object.fromEntries([...entries].map(([, name, value]) => [name, Number(value)]));
}

// Follows the end of the conversation, unless the reader has scrolled away from it.
function keepingScroll(change) {
  const list = byId("messages");
  const atEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 40;
  change();
  if (atEnd) list.scrollTop = list.scrollHeight;
}

class ReplyView {
  node = fromTemplate("reply-template");
  answer = "";
  #part = (selector) => this.node.querySelector(selector);

  add(delta) {
    if (delta.reasoning) {
      this.#part(".reasoning").hidden = false;
      this.#append(".reasoning .text", delta.reasoning);
    }
    if (delta.content) {
      this.answer += delta.content;
      this.#append(".answer", delta.content);
    }
  }

  showProblem(message) {
    Object.assign(this.#part(".problem"), { hidden: false, textContent: message });
  }

  // The head of a stream has the times until the first token. The rest is measured here.
  showTimings({ timing, firstToken, decode, tokens, ending }) {
    const times = { ...timing, queue: (timing.read ?? 0) + (timing.queue ?? 0), decode };
    const phases = PHASES.filter((phase) => times[phase] > 0);
    const pieces = phases.map((phase) => {
      const piece = element("i", phase);
      piece.style.flex = `${times[phase] * 1000} 1 0`;
      return piece;
    });
    this.#part(".bar").replaceChildren(...pieces);
    this.#part(".phases").replaceChildren(
      ...phases.map((phase) => element("span", phase, `${phase} ${formatTime(times[phase])}`)),
    );
    const reused = timing.cached_tokens ? ` (${formatCount(timing.cached_tokens)} reused)` : "";
    const totals = [
      `first token in ${formatTime(firstToken)}`,
      timing.prompt_tokens && `${formatCount(timing.prompt_tokens)} tokens in${reused}`,
      tokens && `${formatCount(tokens)} out`,
      tokens > 1 && decode > 0 && `${formatCount((1000 * (tokens - 1)) / decode)} tokens/s`,
      ending,
    ];
    this.#part(".totals").textContent = totals.filter(Boolean).join(" · ");
    this.#part(".timings").hidden = false;
  }

  // Blank lines at the start are left out.
  #append(selector, text) {
    const part = this.#part(selector);
    const shown = part.firstChild ? text : text.replace(/^\n+/, "");
    if (shown) part.append(shown);
  }
}

async function streamReply(messages, view, signal) {
  const asked = performance.now();
  const response = await call("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({
      model: byId("model").value,
      messages,
      stream: true,
      stream_options: { include_usage: true, continuous_usage_stats: true },
    }),
    signal,
  });
  const began = performance.now();
  const figures = { timing: readTiming(response), firstToken: began - asked, decode: 0, tokens: 0, ending: "" };
  try {
    for await (const chunk of eventsOf(response)) {
      if (chunk.error) throw new Error(chunk.error.message);
      const [choice] = chunk.choices;
      if (choice?.finish_reason === "length") figures.ending = "cut off at the token limit";
      figures.tokens = chunk.usage?.completion_tokens ?? figures.tokens;
      figures.decode = performance.now() - began;
      keepingScroll(() => {
        view.add(choice?.delta ?? {});
        view.showTimings(figures);
      });
    }
  } finally {
    if (signal.aborted) view.showTimings({ ...figures, ending: "stopped" });
  }
}

function showWriting(controller) {
  replyInProgress = controller;
  byId("send").hidden = controller !== null;
  byId("stop").hidden = controller === null;
}

async function sendDraft() {
  const draft = byId("draft");
  const question = { role: "user", content: draft.value };
  if (replyInProgress || byId("send").disabled || !question.content.trim()) return;
  draft.value = "";
  const view = new ReplyView();
  const shown = Object.assign(element("div", "text question", question.content), { dir: "auto" });
  view.node.classList.add("writing");
  byId("messages").append(shown, view.node);
  byId("messages").scrollTop = byId("messages").scrollHeight;

  const controller = new AbortController();
  const history = conversation; // "New chat" may replace it meanwhile
  showWriting(controller);
  try {
    await streamReply([...history, question], view, controller.signal);
    history.push(question, { role: "assistant", content: view.answer });
  } catch (error) {
    if (!controller.signal.aborted) keepingScroll(() => view.showProblem(error.message));
    // A question that got no answer is left out of the conversation, and can be sent again.
    if (view.answer) history.push(question, { role: "assistant", content: view.answer });
    else if (history === conversation && !draft.value) draft.value = question.content;
  }
  view.node.classList.remove("writing");
  showWriting(null);
  draft.focus();
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  sendDraft();
});
byId("draft").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  sendDraft();
});
byId("stop").addEventListener("click", () => replyInProgress?.abort());
byId("new-chat").addEventListener("click", () => {
  replyInProgress?.abort();
  conversation = [];
  for (const node of document.querySelectorAll(".question, .reply")) node.remove();
  byId("draft").focus();
});

