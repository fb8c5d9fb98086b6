// Joins the parts: choosing a span, and stepping through those that a search, a finding or a rule selects.
const waterfalls = [...document.querySelectorAll(".side")].map((part, index) => new Waterfall(part, sides[index], choose));
const search = document.querySelector("input");
const steps = document.querySelector(".steps");
const notSearched = document.querySelector(".not-searched");
let selected = [];
let step = 0;
let chosenIn = waterfalls[0];

// Shows the span's details, and what it was or became on the other side.
function choose(waterfall, row) {
  chosenIn = waterfall;
  waterfall.chosen = row;
  waterfall.makeCurrent(row);
  showDetails(row);
  // Where the details are a sheet that would cover their own row, they go to the other end of the window.
  const sheet = aside.getBoundingClientRect();
  const line = row.line.getBoundingClientRect();
  if (line.right > sheet.left && line.bottom > sheet.top && line.top < sheet.bottom) aside.classList.toggle("above");

  for (const other of waterfalls.filter((each) => each !== waterfall)) {
    other.chosen = row.twin && other.rows.find((each) => each.twin === row.twin);
    other.makeCurrent(other.chosen ?? other.current);
    if (other.chosen) other.alignWith(waterfall);
  }
}

function closeDetails() {
  if (aside.contains(document.activeElement)) chosenIn.focus();
  aside.hidden = true;
  aside.classList.remove("above");
  for (const each of waterfalls) {
    each.chosen = null;
    each.draw();
  }
}

// `found` has a list of rows for each waterfall.
function select(found) {
  waterfalls.forEach((waterfall, index) => {
    waterfall.matches = new Set(found[index]);
    waterfall.draw();
  });
  selected = found.flatMap((rows, index) => rows.map((row) => [waterfalls[index], row]));
  steps.hidden = false;
  goTo(0);
}

function goTo(next) {
  const output = steps.querySelector("output");
  if (!selected.length) {
    output.value = "No span matches";
    closeDetails();
    return;
  }
  step = (next + selected.length) % selected.length;
  output.value = `${step + 1} of ${selected.length.toLocaleString("en")}`;
  const [waterfall, row] = selected[step];
  // With the sheet open at the bottom, the row is scrolled to a place above it, and the search box stays free.
  aside.hidden = false;
  aside.classList.remove("above");
  waterfall.makeCurrent(row);
  waterfall.scrollToCurrent();
  choose(waterfall, row);
}

const comparable = (text) => text.normalize("NFKC").toLowerCase();
let comparableTexts;

// For each waterfall, the spans that have the text. Those that have it in their name, error or id come first.
function matching(wanted) {
  comparableTexts ??= texts.map(comparable);
  const hits = comparableTexts.map((text) => text.includes(wanted));
  const isNamed = (row) => hits[row.name] || hits[row.reason] || row.id.startsWith(wanted);
  // A section's title is the page's own words, unless it names an event.
  const searched = ([style, title, body]) => [body, texts[style] === "event" ? title : []].flat(2);
  const hasInside = (row) => (row.details ?? []).flatMap(searched).some((text) => hits[text]);
  return waterfalls.map(({ rows }) => {
    const spans = rows.filter((row) => !row.run);
    return [...new Set([...spans.filter(isNamed), ...spans.filter(hasInside)])];
  });
}

search.addEventListener("input", () => {
  const wanted = comparable(search.value.trim());
  select(wanted ? matching(wanted) : []);
  steps.hidden = !wanted;
  notSearched.hidden = !wanted;
});
search.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.isComposing) goTo(step + (event.shiftKey ? -1 : 1));
});

for (const button of document.querySelectorAll("[data-select]")) {
  const [side, numbers] = selections[button.dataset.select];
  const rows = numbers.map((number) => waterfalls[side].rows[number]);
  button.addEventListener("click", () => {
    search.value = "";
    notSearched.hidden = true;
    waterfalls[side].unfoldAbove(rows);
    select(waterfalls.map((_, index) => (index === side ? rows : [])));
    chosenIn.focus();
  });
}
for (const button of steps.querySelectorAll("button")) {
  button.addEventListener("click", () => goTo(step + Number(button.dataset.step)));
}
aside.querySelector("button").addEventListener("click", closeDetails);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeDetails();
});

// A long answer starts folded, so that what failed is still on the first screen.
const answer = document.querySelector(".answer");
const wholeAnswer = document.querySelector(".whole-answer");
if (answer) {
  new ResizeObserver(() => (wholeAnswer.hidden = answer.scrollHeight <= answer.clientHeight)).observe(answer);
  wholeAnswer.addEventListener("click", () => answer.classList.add("whole"));
}
