// Draws a span's details. Here and in the other scripts, what comes from a trace is set as text, never as HTML.
const { sides, texts, selections } = JSON.parse(document.getElementById("data").textContent);
const aside = document.querySelector("aside");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// A section is a style, a title, and a text or a list of pairs. Each text is given as its number in `texts`.
function section([style, title, body]) {
  const pair = ([key, value]) => [element("dt", "", texts[key]), element("dd", "", texts[value])];
  const content = Array.isArray(body) ? element("dl", "", ...body.flatMap(pair)) : element("p", "", texts[body]);
  return element("section", texts[style], title ? element("h3", "", texts[title]) : "", content);
}

function showDetails(row) {
  const parts = (row.details ?? []).map(section);
  const earlier = parts.filter((part) => part.classList.contains("earlier"));
  if (earlier.length) {
    const count = earlier.filter((part) => part.classList.contains("said")).length;
    const said = `${count} earlier message${count === 1 ? "" : "s"}`;
    const title = !count ? "Tools on offer" : count < earlier.length ? `${said}, and the tools on offer` : said;
    const folded = element("details", "", element("summary", "", title), ...earlier);
    parts.splice(parts.indexOf(earlier[0]), earlier.length, folded);
  }
  if (row.note) parts.unshift(element("p", "note", texts[row.note]));
  if (!row.details) {
    parts.push(element("p", "", `The page is too large to hold this span. Run: onetree show SOURCE --span ${row.id}`));
  }
  aside.querySelector("h2").textContent = texts[row.name ?? 0];
  aside.querySelector(".sections").replaceChildren(...parts);
  aside.hidden = false;
  aside.scrollTop = 0;
}
