// Joins the parts: choosing a span, and stepping through those that a search, a finding or a rule selects.
const waterfalls = [...document.querySelectorAll(".side")].map((part, index) => new Waterfall(part, sides[index], choose));
const search = document.querySelector("input");
const steps = document.querySelector(".steps");
let selected = [];
let step = 0;
let chosenIn = waterfalls[0];

// Shows the span's details, and what it was or became on the other side.
function choose(waterfall, row) {
  chosenIn = waterfall;
  showDetails(row);
  for (const each of waterfalls) {
    each.chosen = each === waterfall ? row : row.twin && each.rows.find((other) => other.twin === row.twin);
    if (each.chosen) each.reveal(each.chosen);
    else each.draw();
  }
  for (const part of [aside, waterfall.box]) part.scrollIntoView({ block: "nearest" });
}

function closeDetails() {
  aside.hidden = true;
  for (const each of waterfalls) {
    each.chosen = null;
    each.draw();
  }
  chosenIn.focus();
}

// `found` has a list of rows for each waterfall.
function select(found) {
  waterfalls.forEach((waterfall, index) => waterfall.select(found[index]));
  selected = found.flatMap((rows, index) => rows.map((row) => [waterfalls[index], row]));
  steps.hidden = false;
  goTo(0);
}

function goTo(next) {
  step = (next + selected.length) % selected.length;
  const total = selected.length.toLocaleString("en");
  steps.querySelector("output").value = selected.length ? `${step + 1} of ${total}` : "No span matches";
  if (selected.length) choose(...selected[step]);
}

const folded = (text) => text.normalize("NFKC").toLowerCase();
let foldedTexts;

search.oninput = () => {
  const wanted = folded(search.value.trim());
  const hits = (foldedTexts ??= texts.map(folded)).map((text) => text.includes(wanted));
  // A section's style and title are the page's own words, so only its body is searched.
  const bodies = (row) => (row.details ?? []).flatMap(([, , body]) => [body].flat(2));
  const isNamed = (row) => hits[row.name] || hits[row.reason] || row.id.startsWith(wanted);
  select(
    waterfalls.map(({ rows }) => {
      const spans = wanted ? rows.filter((row) => !row.run) : [];
      return [...new Set([...spans.filter(isNamed), ...spans.filter((row) => bodies(row).some((text) => hits[text]))])];
    }),
  );
  steps.hidden = !wanted;
};
search.onkeydown = (event) => event.key === "Enter" && !event.isComposing && goTo(step + (event.shiftKey ? -1 : 1));

for (const button of document.querySelectorAll("[data-select]")) {
  const [side, numbers] = selections[button.dataset.select];
  button.onclick = () => {
    search.value = "";
    select(waterfalls.map(({ rows }, index) => (index === side ? numbers.map((number) => rows[number]) : [])));
    chosenIn.focus();
  };
}
for (const button of steps.querySelectorAll("button")) button.onclick = () => goTo(step + Number(button.dataset.step));
aside.querySelector("button").onclick = closeDetails;
addEventListener("keydown", (event) => event.key === "Escape" && !aside.hidden && closeDetails());
