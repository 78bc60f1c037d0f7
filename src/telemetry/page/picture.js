// The picture of the instances, drawn from the Prometheus text of /overview.

const CACHE_CELLS = 80;
const HISTORY_LENGTH = 40;
const MOST_INSTANCES_IN_FULL = 8;
// The name of a server that has no router.
const ALONE = "this server";

// The samples, by the name of their metric.
function parseMetrics(text) {
  const unescape = (value) => value.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
  const metrics = new Map();
  for (const line of text.split("\n")) {
    const [, name, labelText = "", value] = line.match(/^([\w:]+)(?:\{(.*)\})? (\S+)$/s) ?? [];
    if (!name) continue;
    const pairs = [...labelText.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/gs)].map(([, key, raw]) => [key, unescape(raw)]);
    if (!metrics.has(name)) metrics.set(name, []);
    metrics.get(name).push({ id: `${name}{${labelText}}`, labels: Object.fromEntries(pairs), value: Number(value) });
  }
  return metrics;
}

// One reading of the metrics, with each counter's growth a second since the last.
class Reading {
  time = performance.now();
  values = new Map();

  constructor(text, last) {
    this.metrics = parseMetrics(text);
    for (const sample of [...this.metrics.values()].flat()) {
      this.values.set(sample.id, sample.value);
      // A link's series appears with its first transfer. Any other that is new says nothing of the last second.
      const before = last?.values.get(sample.id) ?? (last && sample.labels.from ? 0 : sample.value);
      sample.rate = last ? (1000 * Math.max(sample.value - before, 0)) / (this.time - last.time) : 0;
    }
  }

  samples(name, isWanted = () => true) {
    return (this.metrics.get(name) ?? []).filter((sample) => isWanted(sample.labels));
  }

  sum(name, isWanted, field = "value") {
    return this.samples(name, isWanted).reduce((total, sample) => total + sample[field], 0);
  }

  mean(name, isWanted) {
    return this.sum(name, isWanted) / (this.samples(name, isWanted).length || 1);
  }

  promptRate(source, isWanted = () => true) {
    const isOfSource = (labels) => labels.source === source && isWanted(labels);
    return this.sum("vllm:prompt_tokens_by_source_total", isOfSource, "rate");
  }

  get isRouter() {
    return this.metrics.has("estafet_router_requests_total");
  }

  instances() {
    const members = this.samples("estafet_router_instance_up");
    const names = this.isRouter ? members.map(({ labels }) => labels.instance_name) : [ALONE];
    return [...new Set(names)].sort((a, b) => a.localeCompare(b, "en", { numeric: true })).map((name) => {
      const own = (labels) => (labels.instance_name ?? ALONE) === name;
      const role = members.find(({ labels }) => own(labels))?.labels.role;
      return {
        name,
        up: !this.isRouter || this.sum("estafet_router_instance_up", own) > 0,
        prefills: role === "prefill" || this.sum("estafet_router_instance_prefills", own) > 0,
        model: this.samples("vllm:num_requests_running", own)[0]?.labels.model_name ?? "",
        running: this.sum("vllm:num_requests_running", own),
        waiting: this.sum("vllm:num_requests_waiting", own),
        held: this.mean("vllm:kv_cache_usage_perc", own),
        kept: this.mean("estafet:kv_cache_kept_perc", own),
        computed: this.promptRate("local_compute", own),
        generated: this.sum("vllm:generation_tokens_total", own, "rate"),
      };
    });
  }
}

let lastReading = null;
const cards = new Map(); // by the instance's name
const links = new Map(); // by the id of its series
const histories = { computed: [], transferred: [], generated: [] };

function drawTile(id, value) {
  const history = histories[id];
  if (history.push(value) > HISTORY_LENGTH) history.shift();
  const highest = Math.max(...history, 1);
  const step = 100 / (HISTORY_LENGTH - 1);
  const start = 100 - step * (history.length - 1);
  const points = history.map((each, index) => `${start + step * index},${23 - (21 * each) / highest}`);
  // The outline closes outside the view, so that only its top shows.
  byId(id).querySelector("path").setAttribute("d", `M-5,30 -5,23 ${start},23 ${points.join(" ")} 105,23 105,30Z`);
  // A prompt counts all at once, so one second alone would jump about.
  const recent = history.slice(-3);
  byId(id).querySelector("b").textContent = formatCount(recent.reduce((a, b) => a + b) / recent.length);
}

function drawOutcomes(reading, instances) {
  const name = reading.isRouter ? "estafet_router_responses_total" : "estafet:responses_total";
  const count = (isWanted) => reading.sum(name, ({ route, status }) => route !== "other" && isWanted(Number(status)));
  const [alone] = instances;
  const counts = {
    running: reading.isRouter ? reading.sum("estafet_router_requests_running") : alone.running + alone.waiting,
    answered: count((status) => status < 400),
    refused: count((status) => status >= 400 && status < 499),
    abandoned: count((status) => status === 499),
    failed: count((status) => status >= 500),
  };
  for (const [id, value] of Object.entries(counts)) byId(id).textContent = formatCount(value);
  byId("failed").classList.toggle("some", counts.failed > 0);
}

function formatShare(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${formatCount(100 * share)}%`;
}

function drawCard(instance, showsModel) {
  if (!cards.has(instance.name)) {
    cards.set(instance.name, fromTemplate("instance-template"));
    const cells = Array.from({ length: CACHE_CELLS }, () => element("i"));
    cards.get(instance.name).querySelector(".cache").append(...cells);
  }
  const card = cards.get(instance.name);
  const set = (selector, properties) => Object.assign(card.querySelector(selector), properties);
  const rate = instance.prefills ? instance.computed : instance.generated;
  card.classList.toggle("down", !instance.up);
  card.classList.toggle("busy", instance.running > 0 || rate > 0);
  set(".name", { textContent: instance.name.replace(/^http:\/\//, ""), title: instance.name });
  const activity = rate > 0 ? `${formatCount(rate)} tok/s` : instance.running ? "busy" : "idle";
  // One that is up but has not answered the scrape has no series, and so no model.
  set(".activity", { textContent: !instance.up ? "down" : instance.model ? activity : "no answer" });
  set(".model", { textContent: instance.model, hidden: !showsModel });
  const waiting = instance.waiting ? `, ${instance.waiting} waiting` : "";
  set(".load", { textContent: `${instance.running} running${waiting}` });
  set(".share", { textContent: `${formatShare(Math.min(instance.held + instance.kept, 1))} full` });
  // However little there is of either, it gets a cell.
  const held = Math.ceil(CACHE_CELLS * instance.held);
  const kept = Math.ceil(CACHE_CELLS * instance.kept);
  const description = `Cache: ${formatShare(instance.held)} in use, ${formatShare(instance.kept)} kept for reuse`;
  const cells = set(".cache", { title: description, ariaLabel: description }).children;
  [...cells].forEach((cell, index) => (cell.className = index < held ? "held" : index < held + kept ? "kept" : ""));
  return card;
}

// Removes the nodes of `nodes` whose keys are not among `keys`.
function keepOnly(nodes, keys) {
  const wanted = new Set(keys);
  for (const [key, node] of nodes) {
    if (wanted.has(key)) continue;
    node.remove();
    nodes.delete(key);
  }
}

function drawInstances(instances, isRouter) {
  keepOnly(cards, instances.map(({ name }) => name));
  const showsModel = new Set(instances.map(({ model }) => model).filter(Boolean)).size > 1;
  for (const [id, prefills] of [["senders", true], ["receivers", false]]) {
    const column = byId(id);
    const own = instances.filter((instance) => instance.prefills === prefills);
    own.forEach((instance, index) => {
      const card = drawCard(instance, showsModel);
      // Moving a card would cut its transitions short. The heading is the column's first child.
      if (column.children[index + 1] !== card) column.insertBefore(card, column.children[index + 1] ?? null);
    });
    column.hidden = own.length === 0;
  }
  const unsplit = isRouter ? "Instances" : "Instance";
  byId("receivers").firstElementChild.textContent = byId("senders").hidden ? unsplit : "Decode";
  byId("fleet").classList.toggle("crowded", instances.length > MOST_INSTANCES_IN_FULL);
}

function svgElement(tag, className) {
  const node = document.createElementNS(byId("links").namespaceURI, tag);
  node.setAttribute("class", className);
  return node;
}

// From the inner edge of one card to that of another, which may be in the same column.
function curveBetween(from, to) {
  const area = byId("fleet").getBoundingClientRect();
  const [start, end] = [from, to].map((card) => {
    const box = card.getBoundingClientRect();
    const isLeft = card.parentElement.id === "senders";
    const x = (isLeft ? box.right : box.left) - area.left;
    return { x, y: box.top + box.height / 2 - area.top, side: isLeft ? 1 : -1 };
  });
  const reach = Math.max(Math.abs(end.x - start.x) / 2, 24);
  const handle = ({ x, y, side }) => `${x + reach * side},${y}`;
  return `M${start.x},${start.y} C${handle(start)} ${handle(end)} ${end.x},${end.y}`;
}

function drawLinks(reading) {
  const isShown = (sample) => sample.rate > 0 || cards.size <= MOST_INSTANCES_IN_FULL;
  const joinsCards = ({ from, to }) => cards.has(from) && cards.has(to);
  const flows = reading.samples("estafet_router_kv_tokens_total", joinsCards).filter(isShown);
  keepOnly(links, flows.map(({ id }) => id));
  for (const { id, labels, rate } of flows) {
    if (!links.has(id)) {
      links.set(id, byId("links").appendChild(svgElement("g", "link")));
      links.get(id).append(svgElement("path", "track"), svgElement("path", "flow"));
    }
    const link = links.get(id);
    link.classList.toggle("active", rate > 0);
    const curve = curveBetween(cards.get(labels.from), cards.get(labels.to));
    for (const path of link.children) path.setAttribute("d", curve);
  }
}

// Returns the instances.
function drawOverview(text) {
  const reading = (lastReading = new Reading(text, lastReading));
  const instances = reading.instances();
  byId("overview").hidden = false;
  drawTile("computed", reading.promptRate("local_compute"));
  drawTile("transferred", reading.promptRate("external_kv_transfer"));
  drawTile("generated", reading.sum("vllm:generation_tokens_total", undefined, "rate"));
  drawOutcomes(reading, instances);
  drawInstances(instances, reading.isRouter);
  drawLinks(reading);
  return instances;
}

new ResizeObserver(() => lastReading && drawLinks(lastReading)).observe(byId("fleet"));

