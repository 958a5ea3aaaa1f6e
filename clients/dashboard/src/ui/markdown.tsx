/** Agents' text as Markdown. It becomes elements and never HTML, so markup stays text, and nothing is loaded. */

import { decodeHTMLStrict } from "entities/decode";
import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import type { ComponentChildren } from "preact";

import { visible } from "../text/json.js";

/** A longer text is shown as it is, as some patterns take the parser quadratic time. */
const MOST_CHARACTERS = 20_000;
/** CommonMark's character references. HTML's may have more digits. */
const REFERENCE = /&(?:#\d{1,7}|#x[\da-f]{1,6}|[a-z\d]+);/gi;

function decoded(text: string): string {
  return text.replace(REFERENCE, (reference) => decodeHTMLStrict(reference));
}

/** A stretch of a text, in UTF-16 units, and what is put round it. */
export interface Highlight {
  start: number;
  end: number;
  wrap: (content: ComponentChildren) => ComponentChildren;
}

/** A piece of a text that begins at `offset`, with its highlights. One may lie inside another. */
export function highlighted(text: string, highlights: Highlight[], offset = 0, show = visible): ComponentChildren {
  const inside = highlights.filter(({ start, end }) => start < offset + text.length && end > offset);
  inside.sort((a, b) => a.start - b.start || b.end - a.end);
  const pieces: ComponentChildren[] = [];
  let done = 0;
  inside.forEach(({ start, end, wrap }, index) => {
    const [from, to] = [Math.max(done, start - offset), Math.min(text.length, end - offset)];
    if (from < to) {
      pieces.push(
        show(text.slice(done, from)),
        wrap(highlighted(text.slice(from, to), inside.slice(index + 1), offset + from, show)),
      );
      done = to;
    }
  });
  return [...pieces, show(text.slice(done))];
}

class Renderer {
  /** How much of the source lies behind. The parser gives no positions, so each piece is looked for from here. */
  private cursor = 0;
  /** The highlights of which nothing has been shown. */
  readonly missed: Set<Highlight>;
  /** The parser has rewritten some text, as it does `\|` in a table, so the highlights on it are not known. */
  isLost = false;

  constructor(
    private readonly source: string,
    private readonly highlights: Highlight[],
  ) {
    this.missed = new Set(highlights);
  }

  all(tokens: Token[] = []): ComponentChildren[] {
    return tokens.map((token) => this.one(token as MarkedToken));
  }

  /** Moves past a piece of the source, and returns where it began. */
  private pass(piece: string): number | undefined {
    const offset = this.highlights.length > 0 ? this.source.indexOf(piece, this.cursor) : -1;
    this.cursor = offset < 0 ? this.cursor : offset + piece.length;
    return offset < 0 ? undefined : offset;
  }

  /** Line by line, as the parser has taken indents and quotation marks from between them. */
  private text(text: string, show = visible): ComponentChildren[] {
    return text.split(/(\n)/).map((line) => {
      const offset = line.trim() ? this.pass(line) : undefined;
      if (offset === undefined) {
        this.isLost ||= this.highlights.length > 0 && line.trim() !== "";
        return show(line);
      }
      this.highlights
        .filter(({ start, end }) => start < this.cursor && end > offset)
        .forEach((each) => this.missed.delete(each));
      return highlighted(line, this.highlights, offset, show);
    });
  }

  private item({ raw, tokens }: Tokens.ListItem): ComponentChildren {
    this.pass(/\S+/.exec(raw)?.[0] ?? "");
    return <li>{this.all(tokens)}</li>;
  }

  private link(token: Tokens.Link | Tokens.Image): ComponentChildren {
    const { tokens, raw, text } = token;
    // An address that stands for itself has no character references.
    const isAutolink = token.type === "link" && token.autolink;
    const href = isAutolink ? token.href : decoded(token.href);
    if (!/^(https?:\/\/|mailto:)/i.test(href)) {
      return this.text(raw);
    }
    const words = isAutolink ? this.text(text) : tokens.length > 0 ? this.all(tokens) : visible(href);
    if (raw.includes("](")) {
      this.pass(raw.slice(raw.lastIndexOf("](")));
    }
    return (
      <a href={href} title={visible(href)} target="_blank" rel="noopener noreferrer nofollow">
        {words}
      </a>
    );
  }

  private table({ header, rows }: Tokens.Table): ComponentChildren {
    const row = (Cell: "th" | "td", cells: Tokens.TableCell[]) => (
      <tr>
        {cells.map(({ tokens }) => (
          <Cell>{this.all(tokens)}</Cell>
        ))}
      </tr>
    );
    return (
      <table>
        <thead>{row("th", header)}</thead>
        <tbody>{rows.map((cells) => row("td", cells))}</tbody>
      </table>
    );
  }

  private one(token: MarkedToken): ComponentChildren {
    switch (token.type) {
      case "space":
        return null;
      case "paragraph":
        return <p>{this.all(token.tokens)}</p>;
      case "heading":
        return token.depth <= 2 ? <h4>{this.all(token.tokens)}</h4> : <h5>{this.all(token.tokens)}</h5>;
      case "blockquote":
        return <blockquote>{this.all(token.tokens)}</blockquote>;
      case "list": {
        const items = token.items.map((item) => this.item(item));
        return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
      }
      case "table":
        return this.table(token);
      case "code":
        return <pre>{this.text(token.text)}</pre>;
      case "codespan":
        return <code>{this.text(token.text)}</code>;
      case "strong":
        return <strong>{this.all(token.tokens)}</strong>;
      case "em":
        return <i>{this.all(token.tokens)}</i>;
      case "del":
        // Single tildes are ranges, as in "5~10".
        return token.raw.startsWith("~~") ? (
          <del>{this.all(token.tokens)}</del>
        ) : (
          [this.text("~"), this.all(token.tokens), this.text("~")]
        );
      case "link":
      case "image":
        return this.link(token);
      case "hr":
        return <hr />;
      case "br":
        return <br />;
      case "escape":
        return this.text(token.text);
      case "text":
        // Highlights count in the source, so each piece between them is decoded by itself.
        return token.tokens ? this.all(token.tokens) : this.text(token.raw, (piece) => visible(decoded(piece)));
      case "def":
        return <p>{this.text(token.raw.trim())}</p>;
      default:
        return this.text(token.raw);
    }
  }
}

function rendered(text: string, highlights: Highlight[]): ComponentChildren {
  const renderer = new Renderer(text, highlights);
  try {
    const elements = renderer.all(Lexer.lex(text, { gfm: true }));
    return renderer.missed.size === 0 && !renderer.isLost ? elements : undefined;
  } catch {
    // It is nested too deeply.
    return undefined;
  }
}

/** Where Markdown would hide a highlight, or `isLiteral` asks for it, the text is shown character for character. */
export function prose(text: string, highlights: Highlight[] = [], isLiteral = false): ComponentChildren {
  const elements =
    isLiteral || text.length > MOST_CHARACTERS || /\r(?!\n)/.test(text) ? undefined : rendered(text, highlights);
  return <div class="prose">{elements ?? <p>{highlighted(text, highlights)}</p>}</div>;
}
