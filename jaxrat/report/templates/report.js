const form = document.getElementById("filters");
const more = document.getElementById("more");
const cases = [...document.getElementById("cases").children];
const { label, predicted, mistakes, word, highlighted } = form.elements;
const PAGE = 40;
let limit = PAGE;

// A query is whole words. Scripts without spaces have a token a letter, so they match anywhere.
function hasWords(item, query) {
  const words = highlighted?.checked ? item.dataset.kept : item.dataset.words;
  if (/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}]/u.test(query)) {
    return words.replaceAll(" ", "").includes(query.replaceAll(" ", ""));
  }
  return words.includes(` ${query} `) || words.includes(` ${query.replace(/(n['’]t|['’](s|m|d|re|ve|ll))\b/g, " $1")} `);
}

function show() {
  const query = word?.value.trim().toLowerCase().replace(/\s+/g, " ");
  let count = 0;
  for (const item of cases) {
    const matches =
      (!label?.value || item.dataset.label.split(" ").includes(label.value)) &&
      (!predicted?.value || item.dataset.predicted.split(" ").includes(predicted.value)) &&
      (!mistakes.checked || "wrong" in item.dataset) &&
      (!query || hasWords(item, query));
    item.hidden = !matches || ++count > limit;
  }
  form.querySelector("output").textContent = `${count} of ${cases.length}`;
  more.hidden = count <= limit;
}

function filter() {
  limit = PAGE;
  show();
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => {
  limit += 5 * PAGE;
  show();
});
// A button's data names the filters that it sets.
for (const button of document.querySelectorAll("button.filter")) {
  button.addEventListener("click", () => {
    form.reset();
    for (const [name, value] of Object.entries(button.dataset)) form.elements[name].value = value;
    if (button.dataset.word) highlighted.checked = true;
    filter();
    document.getElementById("examples").scrollIntoView();
  });
}
form.hidden = false;
show();
