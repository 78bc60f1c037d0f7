// Gets the key and the models, and keeps the picture up to date.

const POLL_MILLISECONDS = 1000;

function showState(text, kind) {
  Object.assign(byId("state"), { textContent: text, title: text, className: `state ${kind}` });
}

function askForKey(note) {
  byId("key-note").textContent = note;
  byId("key").value = "";
  if (!byId("key-dialog").open) byId("key-dialog").showModal();
}

const KEY_NOTE = "It is sent only to this server, and forgotten when you leave the page.";
let keyEntered = () => {};

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  apiKey = byId("key").value.trim();
  byId("key-dialog").close();
  keyEntered();
});
byId("change-key").addEventListener("click", () => askForKey(KEY_NOTE));

async function loadModels() {
  const { data } = await (await call("v1/models")).json();
  const list = byId("model");
  const chosen = list.value;
  list.replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === chosen)));
  list.hidden = false;
  byId("send").disabled = false;
}

// Asks nothing of the server until there is another key to try.
async function waitForKey() {
  byId("overview").hidden = byId("model").hidden = byId("send").disabled = true;
  byId("change-key").hidden = false;
  showState("Needs a key", "bad");
  askForKey(apiKey ? "The server did not accept that key." : KEY_NOTE);
  await new Promise((resolve) => (keyEntered = resolve));
}

async function watchServer() {
  let listedFor = null; // the models that were running when the list was read
  for (;;) {
    try {
      const instances = drawOverview(await (await call("overview")).text());
      const up = instances.filter((instance) => instance.up);
      const models = JSON.stringify([apiKey, ...new Set(up.map(({ model }) => model).sort())]);
      if (up.length > 0 && models !== listedFor) await loadModels();
      listedFor = models;
      const text = lastReading.isRouter ? `${up.length} of ${instances.length} instances up` : "Ready";
      showState(text, up.length > 0 && up.length === instances.length ? "good" : "bad");
    } catch (error) {
      listedFor = null;
      if (error.status === 401) {
        await waitForKey();
        continue;
      }
      showState(error instanceof Refusal ? error.message : "The server does not answer", "bad");
    }
    await pause(POLL_MILLISECONDS);
    while (document.hidden) await pause(POLL_MILLISECONDS / 4);
  }
}

watchServer();
