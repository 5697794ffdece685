// The search box: it keeps the groups that contain every word typed. The page is whole without it.
"use strict";

// Text nodes are joined with spaces, as textContent would run the end of one into the next.
function wordsOf(element) {
  const parts = [];
  for (const walk = document.createTreeWalker(element, NodeFilter.SHOW_TEXT); walk.nextNode(); ) {
    parts.push(walk.currentNode.data);
  }
  return parts.join(" ").toLowerCase();
}

for (const section of document.querySelectorAll(".threads")) {
  const input = section.querySelector("input");
  const groups = Array.from(section.querySelectorAll(".group"), (element) => ({ element, open: element.open }));
  input.hidden = false;
  const search = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    let shown = 0;
    let threads = 0;
    for (const frame of section.querySelectorAll(".hit")) frame.classList.remove("hit");
    for (const group of groups) {
      const { element } = group;
      group.text ??= wordsOf(element.closest(".related")?.firstElementChild ?? element) + " " + wordsOf(element);
      element.hidden = !words.every((word) => group.text.includes(word));
      if (element.hidden) continue;
      shown++;
      threads += Number(element.dataset.threads);
      element.open = words.length ? shown <= 10 : group.open;
      for (const frame of words.length ? element.querySelectorAll("li") : []) {
        const text = frame.textContent.toLowerCase();
        frame.classList.toggle("hit", words.some((word) => text.includes(word)));
      }
    }
    for (const related of section.querySelectorAll(".related")) {
      related.hidden = words.length > 0 && !related.querySelector(".group:not([hidden])");
    }
    const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
    section.querySelector("output").textContent = words.length
      ? `Found ${count(shown, "group")} with ${count(threads, "thread")}`
      : "";
  };
  input.addEventListener("input", search);
  // A link that ends in #search=WORDS opens the page with that search.
  input.value = new URLSearchParams(location.hash.slice(1)).get("search") ?? "";
  if (input.value) search();
}
