// Shows a row's texts with the words that mattered marked. A user's text only ever becomes text nodes.

// These scripts put no spaces between words, so any of their letters may stand next to a word.
const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"].map((name) => `\\p{scx=${name}}`).join("");
const LETTER = `[[\\p{L}\\p{M}\\p{N}]--[${UNSPACED}]]`;
const BOUNDARY = `(?!(?<=${LETTER})${LETTER})`;
// A word below these fractions of the largest amount gets a lighter mark, or is not shown.
const [FAINT, NEGLIGIBLE] = [0.25, 0.02];

export function markedTexts(template, words = {}, cells, format) {
  return Object.entries(words)
    .filter(([, found]) => found.length)
    .map(([column, all]) => {
      const strength = ({ contribution }) => Math.abs(contribution / all[0].contribution);
      const classOf = (word) => `${word.contribution > 0 ? "raises" : "lowers"} ${strength(word) < FAINT ? "faint" : ""}`;
      const found = all.filter((word) => strength(word) >= NEGLIGIBLE);
      const part = template.content.cloneNode(true);
      part.querySelector("bdi").textContent = column;
      for (const [text, word] of pieces(cells.get(column), found)) {
        part.querySelector("blockquote").append(word ? element("mark", classOf(word), text) : text);
      }
      for (const each of found) {
        part.querySelector(".tags").append(element("span", `tag ${classOf(each)}`, element("bdi", "", each.word), ` ${format(each.contribution)}`));
      }
      return part;
    });
}

// The text in order, as [piece, word] pairs. A piece between the found words has no word.
function* pieces(text, found) {
  const longestFirst = found.toSorted((a, b) => b.word.length - a.word.length);
  const groups = longestFirst.map(({ word }) => `(${word.replace(/[$()*+./?[\\\]^{|}]/g, "\\$&")})`);
  let end = 0;
  for (const match of text.matchAll(new RegExp(`${BOUNDARY}(?:${groups.join("|")})${BOUNDARY}`, "giv"))) {
    yield [text.slice(end, match.index)];
    yield [match[0], longestFirst[match.slice(1).findIndex(Boolean)]];
    end = match.index + match[0].length;
  }
  yield [text.slice(end)];
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}
