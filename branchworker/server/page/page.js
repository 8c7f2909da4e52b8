// Users' text reaches the page only as text nodes, never as markup.

const REFRESH_MS = 1000;
const PATIENCE_MS = 10000;
const PAGE_SIZE = 50;
const MOST_ROWS = 5000;
const STATES = ["healthy", "waiting", "held", "suspended", "failing", "paused"];
const TOKEN_KEY = "branchworker-token";

const $ = (selector) => document.querySelector(selector);
const filter = { search: "", state: "", limit: PAGE_SIZE };
let timer;
let latestRequest = 0;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Touches only what differs, so that a selection survives a refresh.
function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(child.cloneNode())) {
      update(old, [...child.childNodes]);
    } else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const number = (value) => value.toLocaleString("en");
const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;

function duration(seconds) {
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${Math.round(seconds / length)} ${unit}`;
  }
  return `${Math.max(Math.round(seconds), 0)} s`;
}

function latency(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 10 ? `${Number(seconds.toFixed(1))} s` : duration(seconds);
}

function showStates(counts) {
  for (const button of $("#states").children) {
    const count = counts[button.value];
    button.firstChild.textContent = number(count);
    button.classList.toggle("some", count > 0);
    button.setAttribute("aria-pressed", button.value === filter.state);
  }
  const troubled = counts.failing + counts.paused;
  document.title = troubled ? `${number(troubled)} failing · branchworker` : "branchworker";
}

function branchRow(line, now) {
  const more = line.targets.length > 3 ? ` and ${number(line.targets.length - 3)} more` : "";
  const targets = line.targets.slice(0, 3).join(", ") + more;
  const repository = line.remote.replace(/\/$/, "").split(/[/:]/).pop();
  const retry = line.next_retry_at && `Next retry in ${duration(line.next_retry_at - now)}`;
  const waits = line.unpublished_age !== null;
  return element(
    "tr",
    { className: line.state },
    element("td", { className: "state" }, line.state),
    element(
      "td",
      { title: line.remote },
      element("b", {}, line.branch),
      element("small", {}, repository ? `${repository} · ${targets}` : targets),
    ),
    element(
      "td",
      {},
      element("span", { className: "why", title: line.why ?? "" }, line.why),
      retry && element("small", {}, retry),
    ),
    element(
      "td",
      {},
      waits && counted(line.unpublished_edits, "edit"),
      waits && element("small", {}, `oldest ${duration(line.unpublished_age)}`),
    ),
    element("td", {}, line.last_push_at && `${duration(now - line.last_push_at)} ago`),
  );
}

function showBranches({ branches, matching, now }) {
  update($("#branches tbody"), branches.map((line) => branchRow(line, now)));
  const all = counted(matching, "branch", "branches");
  const isCut = branches.length < matching;
  $("#shown").textContent = isCut ? `${number(branches.length)} of ${all}, the worst first` : all;
  $("#more").hidden = !isCut || filter.limit >= MOST_ROWS;
}

function showCommits({ commits, now }) {
  const items = commits.map(({ branch, commit }) =>
    element(
      "li",
      {},
      element("div", { title: commit.subject }, commit.subject),
      element(
        "small",
        { title: commit.author },
        element("code", {}, commit.id.slice(0, 7)),
        ` ${commit.author.replace(/ <.*/, "")} · ${branch} · ${duration(now - commit.date)} ago`,
      ),
    ),
  );
  const none = element("li", { className: "quiet" }, "None since the service started");
  update($("#commits"), items.length ? items : [none]);
}

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * magnitude).find((top) => top >= value);
}

// A sample without a value, such as the latency while nothing was published, leaves a gap.
function showChart(box, samples, field, { label, lowestTop, dots }) {
  const end = samples.at(-1)?.at ?? 0;
  const span = Math.max(end - (samples[0]?.at ?? 0), 30);
  const known = samples.filter((sample) => sample[field] !== null);
  const top = roundedUp(Math.max(lowestTop, ...known.map((sample) => sample[field])));
  const points = known.map((it) => [100 - (100 * (end - it.at)) / span, 100 - (100 * it[field]) / top]);
  const paths = [];
  if (points.length && dots) {
    paths.push(shape("path", { class: "dots", d: points.map((point) => `M${point}h0`).join("") }));
  } else if (points.length) {
    const line = `M${points.join("L")}`;
    paths.push(shape("path", { class: "area", d: `${line}V100H${points[0][0]}Z` }));
    paths.push(shape("path", { d: line }));
  }
  const spans = (...texts) => texts.map((text) => element("span", {}, text));
  box.replaceChildren(
    element("div", { className: "levels" }, ...spans(label(top), "0")),
    shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, ...paths),
    element("div", { className: "times" }, ...spans(`${duration(span)} ago`, "now")),
  );
}

function showFigures({ samples, admission }) {
  $("#figures").hidden = !admission;
  if (!admission) return;
  const newest = samples.findLast((sample) => sample.latency !== null);
  $("#backlog-now").textContent = counted(samples.at(-1)?.backlog_edits ?? 0, "edit");
  $("#latency-now").textContent = newest ? latency(newest.latency) : "–";
  showChart($("#backlog-chart"), samples, "backlog_edits", { label: number, lowestTop: 5 });
  showChart($("#latency-chart"), samples, "latency", { label: latency, lowestTop: 0.1, dots: true });
  $("#admission-now").textContent = `${admission.in_flight} of ${admission.capacity}`;
  const rows = Object.entries(admission.classes).map(([name, it]) => {
    const wait = it.attempts ? latency(it.wait_seconds / it.attempts) : "–";
    const cells = [name, number(it.in_flight), number(it.waiters), number(it.attempts), wait];
    return element("tr", {}, ...cells.map((text) => element("td", {}, text)));
  });
  update($("#admission tbody"), rows);
}

function show(overview) {
  const dormant = Object.entries(overview.dormant).map(([name, why]) =>
    element("li", {}, `Target ${name} is not running: ${why}`),
  );
  update($("#dormant"), dormant);
  $("#dormant").hidden = !dormant.length;
  showStates(overview.states);
  showFigures(overview);
  showBranches(overview);
  showCommits(overview);
  $("main").hidden = false;
}

function showConnection(text, state = "") {
  Object.assign($("#connection"), { className: state });
  if ($("#connection").textContent !== text) $("#connection").textContent = text;
  $("main").classList.toggle("stale", state === "failing");
}

function askForToken(problem = "") {
  sessionStorage.removeItem(TOKEN_KEY);
  latestRequest += 1;
  clearTimeout(timer);
  showConnection("");
  document.title = "branchworker";
  $("main").hidden = $("#sign-out").hidden = true;
  $("#sign-in").hidden = false;
  $("#sign-in-error").textContent = problem;
  $("#token").focus();
}

async function fetchOverview(token) {
  const query = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
  const response = await fetch(`api/v1/overview?${query}`, {
    headers: { Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  return { status: response.status, body: await response.json() };
}

async function refresh() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (!token) return askForToken();
  clearTimeout(timer);
  $("#sign-in").hidden = true;
  $("#sign-out").hidden = false;
  const request = ++latestRequest;
  const { status, body } = await fetchOverview(token).catch(() => ({}));
  if (request !== latestRequest) return;
  if (status === 401 || status === 403) return askForToken("This token is not valid.");
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  if (status === 200) {
    show(body);
    showConnection("Live", "healthy");
  } else showConnection(body?.message ?? "The service does not answer; trying again", "failing");
}

function narrow(changes) {
  Object.assign(filter, { limit: PAGE_SIZE }, changes);
  refresh();
}

for (const state of STATES) {
  const onclick = () => narrow({ state: filter.state === state ? "" : state });
  $("#states").append(element("button", { className: state, value: state, onclick }, element("b", {}), state));
}
$("#search").oninput = (event) => narrow({ search: event.target.value });
$("#more").onclick = () => narrow({ limit: Math.min(filter.limit * 4, MOST_ROWS) });
$("#sign-out").onclick = () => askForToken();
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = $("#token").value.trim();
  $("#token").value = "";
  if (!/^[!-~]+$/.test(token)) return askForToken("This token is not valid.");
  sessionStorage.setItem(TOKEN_KEY, token);
  refresh();
};
document.onvisibilitychange = () => document.hidden || $("#sign-out").hidden || refresh();
refresh();
