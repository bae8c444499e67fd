// The Markdown that models write, as elements. HTML stays text, and a picture becomes a link, so that a reply
// can neither run nor fetch anything. A reply that is still arriving renders as far as it has come.
import { element } from "./dom.js";

const DEEPEST = 12;
const FENCE = /^( *)(`{3,}|~{3,}) *([^\s`]*)[^`]*$/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ *(?:-{3,}|\*{3,}|_{3,}) *$/;
const QUOTE = /^ *> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

// Spans are bounded, so that a long line of unclosed marks takes linear time.
const INLINE = [
  /\\(?<escaped>[!-/:-@[-`{-~])/,
  /(?<!`)(?<ticks>`{1,3})(?<code>[^`].{0,2000}?)\k<ticks>(?!`)/,
  /!?\[(?<label>[^\]\n]{0,500})\]\((?<address>(?:https?:\/\/|mailto:)[^\s)]{1,2000})\)/,
  /(?<bare>https?:\/\/[^\s<>"'`]{0,2000}[^\s<>"'`.,;:!?)*])/,
  /\*\*(?<strong>\S.{0,2000}?)(?<=\S)\*\*(?!\*)/,
  /~~(?<del>\S.{0,2000}?)~~/,
  /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,2000}?)(?<=\S)\k<mark>(?![\w*])/,
];
const ANY_INLINE = new RegExp(INLINE.map((pattern) => pattern.source).join("|"), "g");

function link(address, label) {
  return element("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, label);
}

function span(found, depth) {
  if (found.escaped) return found.escaped;
  if (found.code) return element("code", {}, found.code);
  if (found.address) return link(found.address, found.label || found.address);
  if (found.bare) return link(found.bare, found.bare);
  const name = ["strong", "del", "em"].find((candidate) => found[candidate]);
  return element(name, {}, inline(found[name], depth + 1));
}

function inline(text, depth = 0) {
  const nodes = document.createDocumentFragment();
  let done = 0;
  for (const match of depth < DEEPEST ? text.matchAll(ANY_INLINE) : []) {
    nodes.append(text.slice(done, match.index), span(match.groups, depth));
    done = match.index + match[0].length;
  }
  nodes.append(text.slice(done));
  return nodes;
}

class Lines {
  constructor(lines) {
    this.lines = lines;
    this.place = 0;
  }

  peek(ahead = 0) {
    return this.lines[this.place + ahead];
  }

  take() {
    return this.lines[this.place++];
  }

  takeWhile(belongs) {
    const taken = [];
    while (this.peek() !== undefined && belongs(this.peek())) {
      taken.push(this.take());
    }
    return taken;
  }
}

function indentOf(line) {
  return line.search(/[^ ]|$/);
}

function outdent(line, most) {
  return line.slice(Math.min(most, indentOf(line)));
}

function codeBlock(lines) {
  const [, indent, fence, language] = lines.take().match(FENCE);
  const closing = new RegExp(`^ *${fence}+ *$`);
  const code = lines.takeWhile((line) => !closing.test(line)).map((line) => outdent(line, indent.length));
  lines.take();
  const caption = element("figcaption", {}, element("span", {}, language), element("button", { class: "copy" }, "Copy"));
  return element("figure", {}, caption, element("pre", {}, element("code", {}, code.join("\n"))));
}

function heading(lines) {
  const [, marks, text] = lines.take().match(HEADING);
  return element(`h${Math.min(marks.length + 1, 6)}`, {}, inline(text));
}

function rule(lines) {
  lines.take();
  return element("hr", {});
}

function quote(lines, depth) {
  const quoted = lines.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return element("blockquote", {}, ...blocks(quoted, depth + 1));
}

function list(lines, depth) {
  const [, indent, start] = lines.peek().match(ITEM);
  const made = start ? element("ol", { start }) : element("ul", {});
  let item;
  while ((item = lines.peek()?.match(ITEM)) && Boolean(item[2]) === Boolean(start)) {
    const marker = item[0].length;
    const first = lines.take().slice(marker);
    const rest = lines.takeWhile((line) => line.trim() === "" || indentOf(line) > indent.length);
    made.append(element("li", {}, ...blocks([first, ...rest.map((line) => outdent(line, marker))], depth + 1)));
  }
  return made;
}

function tableRow(line, name) {
  const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  return element("tr", {}, ...cells.map((cell) => element(name, {}, inline(cell.trim()))));
}

function table(lines) {
  const head = tableRow(lines.take(), "th");
  lines.take();
  const rows = lines.takeWhile((line) => line.includes("|")).map((line) => tableRow(line, "td"));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
}

// The function that reads the block which starts at the next line, unless that is a paragraph.
function findReader(lines) {
  const line = lines.peek();
  const starts = [[FENCE, codeBlock], [HEADING, heading], [RULE, rule], [QUOTE, quote], [ITEM, list]];
  const isTable = line.includes("|") && TABLE_RULE.test(lines.peek(1) ?? "");
  return starts.find(([pattern]) => pattern.test(line))?.[1] ?? (isTable ? table : null);
}

function paragraph(lines) {
  const text = [lines.take(), ...lines.takeWhile((line) => line.trim() !== "" && !findReader(lines))];
  return element("p", {}, inline(text.join("\n")));
}

function blocks(source, depth) {
  const lines = new Lines(source);
  const made = [];
  for (;;) {
    lines.takeWhile((line) => line.trim() === "");
    if (lines.peek() === undefined) return made;
    const read = (depth < DEEPEST && findReader(lines)) || paragraph;
    made.push(read(lines, depth));
  }
}

export function renderMarkdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}
